# Python 3.10 and 3.11: a trace function for each thread

cdef object displaced_thread_hook = None


cdef inline bint is_watched(PyObject* code) noexcept:
    return code == last_code or find_site(code) != NULL


cdef int trace(PyFrameObject* frame, int what) except -1:
    code = PyFrame_GetCode(frame)
    if what == PyTrace_LINE:
        return on_line(<PyObject*>code, PyFrame_GetLineNumber(frame)) if is_watched(<PyObject*>code) else 0
    cdef PyObject* site = site_of_starting(<PyObject*>code) if what == PyTrace_CALL else find_site(<PyObject*>code)
    if not site:
        return 0
    if what == PyTrace_CALL:
        on_enter(<Site>site, PyFrame_GetLineNumber(frame) if (<Site>site).resumable else 0)
    elif what == PyTrace_RETURN:
        on_leave(<Site>site)
    return 0


def thread_started(frame, event, argument):
    """The profile hook of a new thread. Debuggers and coverage.py take the trace hook."""
    sys.setprofile(displaced_thread_hook)
    take_over_late(<PyFrameObject*>frame, PyTrace_CALL if event == "call" else -1)
    if displaced_thread_hook is not None:
        displaced_thread_hook(frame, event, argument)
