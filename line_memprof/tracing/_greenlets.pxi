# Greenlets take turns on one thread, and a switch causes no call or line event.
# At each switch, the frames that stop leave the thread's stack and those that go on enter it, as a generator's do.

cdef extern from *:
    """static thread_local bool lmp_thread_sees_switches = false;"""
    bint thread_sees_switches "lmp_thread_sees_switches"

cdef object greenlet = None  # the module, once the program has imported it
cdef bint has_greenlets = False


def follow_greenlets(module):
    global greenlet, has_greenlets
    greenlet, has_greenlets = module, True
    listen_for_switches()


def switches_may_be_missed():
    """Whether the program has put a trace function of its own in the place of this thread's."""
    return has_greenlets and thread_sees_switches and not isinstance(greenlet.gettrace(), SwitchListener)


cdef inline int expect_switches() except -1:
    return listen_for_switches() if has_greenlets and not thread_sees_switches else 0


cdef int listen_for_switches() except -1:
    """Each thread has a trace function of its own, which only that thread can set."""
    global thread_sees_switches
    thread_sees_switches = True
    greenlet.settrace(SwitchListener(greenlet.gettrace()))
    return 0


@cython.final
@cython.internal
cdef class SwitchListener:
    cdef object earlier

    def __init__(self, earlier):
        self.earlier = earlier

    def __call__(self, event, greenlets):
        if listening:
            resume_frames()
        if self.earlier is not None:
            self.earlier(event, greenlets)


cdef int resume_frames() except -1:
    """Runs in the greenlet that has just been switched to."""
    cdef Site site
    cdef Tracer tracer
    cdef Function** module
    cdef bool in_autocast
    place_nodes()
    recorder.suspend()
    cdef list frames = []
    cdef PyFrameObject* innermost = PyEval_GetFrame()
    frame = <object>innermost if innermost else None
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    for frame in reversed(frames):
        site = sites.get(id(frame.f_code))
        if site is None:
            continue
        note_for_each(site, ENTER, frame.f_lineno or 0)
        if site.role == CALLS_MODULE:
            recorder.note(NULL, ENTER_MODULE, recorder.enter_module(&in_autocast))
            for tracer in explaining:
                module = tracer.live_modules.find(<uintptr_t>id(variable_of(frame, "self")))
                recorder.note(module[0] if module else tracer.unnamed_module, ENTER, 1)
    return 0
