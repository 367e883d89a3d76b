# Python 3.10 and 3.11: a trace function for each thread

cdef inline bint is_watched(PyObject* code) noexcept:
    return shortcuts.find(code) != NULL or find_site(code) != NULL


cdef int trace(PyFrameObject* frame, int what) except -1:
    code = PyFrame_GetCode(frame)
    if what == PyTrace_LINE:
        return on_line(<PyObject*>code, PyFrame_GetLineNumber(frame)) if is_watched(<PyObject*>code) else 0
    cdef PyObject* site = site_of_starting(<PyObject*>code) if what == PyTrace_CALL else find_site(<PyObject*>code)
    if not site:
        return 0
    if what == PyTrace_CALL:
        on_enter(site, PyFrame_GetLineNumber(frame) if (<Site>site).resumable else 0)
    elif what == PyTrace_RETURN:
        on_leave(site)
    return 0
