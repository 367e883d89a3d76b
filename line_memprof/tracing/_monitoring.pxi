# Python 3.12 and later: sys.monitoring

cdef int tool = -1
cdef bint disabled_somewhere = False
cdef object DISABLE = sys.monitoring.DISABLE if HAS_MONITORING else None
cdef PyMethodDef[6] definitions
ctypedef object (*Callback)(PyObject*, PyObject**, Py_ssize_t)


cdef object disable():
    global disabled_somewhere
    disabled_somewhere = True
    return DISABLE


cdef object monitor_start(PyObject* self, PyObject** arguments, Py_ssize_t count):
    cdef Function* function = shortcuts.find(arguments[0])
    if function:
        take_shortcut(function, arguments[0], ENTER, 0)
    elif site := site_of_starting(arguments[0]):
        on_enter(site, 0)
    else:
        return disable()


cdef object monitor_resume(PyObject* self, PyObject** arguments, Py_ssize_t count):
    cdef PyObject* site = site_of_starting(arguments[0])
    if not site:
        return disable()
    on_enter(site, PyCode_Addr2Line(<PyCodeObject*>arguments[0], int_value(arguments[1])))


cdef object monitor_throw(PyObject* self, PyObject** arguments, Py_ssize_t count):
    monitor_resume(self, arguments, count)  # this event cannot be disabled


cdef object monitor_line(PyObject* self, PyObject** arguments, Py_ssize_t count):
    if arguments[1] != <PyObject*>None:
        on_line(arguments[0], int_value(arguments[1]))


cdef object monitor_instruction(PyObject* self, PyObject** arguments, Py_ssize_t count):
    cdef PyObject* site = find_site(arguments[0])
    cdef size_t unit = int_value(arguments[1]) // 2
    if not site or unit >= (<Site>site).line_starts.size() or not (<Site>site).line_starts[unit]:
        return disable()
    on_line(arguments[0], (<Site>site).line_starts[unit])


cdef object monitor_leave(PyObject* self, PyObject** arguments, Py_ssize_t count):
    cdef Function* function = shortcuts.find(arguments[0])
    if function:
        take_shortcut(function, arguments[0], LEAVE, 0)
    elif site := find_site(arguments[0]):
        on_leave(site)


cdef object as_builtin(int index, Callback callback):
    return bare_builtin(&definitions[index], <void*>callback)


cdef dict callbacks = {}
if HAS_MONITORING:
    events = sys.monitoring.events
    callbacks[events.PY_START] = as_builtin(0, monitor_start)
    callbacks[events.PY_RESUME] = as_builtin(1, monitor_resume)
    callbacks[events.PY_THROW] = as_builtin(2, monitor_throw)
    callbacks[events.LINE] = as_builtin(3, monitor_line)
    callbacks[events.INSTRUCTION] = as_builtin(5, monitor_instruction)
    callbacks[events.PY_RETURN] = callbacks[events.PY_YIELD] = callbacks[events.PY_UNWIND] = as_builtin(4, monitor_leave)


cdef int subscribe(Site site) except -1:
    close_shortcut(site)
    code = site.code()
    if not HAS_MONITORING or code is None:
        return 0
    wanted = 0
    if listening and (site.functions.size() or site.role != PLAIN):
        wanted = events.PY_START | events.PY_RESUME | events.PY_RETURN | events.PY_YIELD
        if site.functions.size():
            wanted |= events.INSTRUCTION if site.line_starts.size() else events.LINE
    sys.monitoring.set_local_events(tool, code, wanted)
    return 0


cdef int subscribe_globally() except -1:
    if not HAS_MONITORING:
        return 0
    wanted = events.PY_THROW | events.PY_UNWIND
    if searching:
        wanted |= events.PY_START | events.PY_RESUME
    sys.monitoring.set_events(tool, wanted)
    return 0


cdef int claim_tool() except -1:
    global tool
    free = [number for number in (4, 3) if sys.monitoring.get_tool(number) is None]
    if not free:
        raise RuntimeError(
            f"line_memprof needs sys.monitoring id 3 or 4, but {sys.monitoring.get_tool(3)!r} and "
            f"{sys.monitoring.get_tool(4)!r} have them. Turn one of those tools off."
        )
    tool = free[0]
    sys.monitoring.use_tool_id(tool, "line_memprof")
    for event, callback in callbacks.items():
        sys.monitoring.register_callback(tool, event, callback)
    return 0


cdef int release_tool() except -1:
    sys.monitoring.set_events(tool, 0)
    for site in list(sites.values()):
        subscribe(site)
    for event in callbacks:
        sys.monitoring.register_callback(tool, event, None)
    sys.monitoring.free_tool_id(tool)
    return 0
