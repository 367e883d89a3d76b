# Tells Python of the config files that the program opens. An audit hook in Python would slow every `id()` and import

from libc.string cimport strcmp
from posix.fcntl cimport O_ACCMODE, O_RDONLY

cdef extern from "Python.h":
    ctypedef int (*Py_AuditHookFunction)(const char*, PyObject*, void*) except -1
    int PySys_AddAuditHook(Py_AuditHookFunction hook, void* data) except -1
    void* PyInterpreterState_Get()
    void* PyInterpreterState_Main()

cdef list opening_listeners = []


cdef int on_audited(const char* event, PyObject* arguments, void* data) except -1:
    if strcmp(event, "open") != 0 or PyInterpreterState_Get() != PyInterpreterState_Main():
        return 0
    details = <tuple>arguments  # a path, a mode and flags, unless the program has raised an event of its own
    if len(details) != 3 or type(details[0]) is not str or type(details[2]) is not int:
        return 0
    for tracer, suffixes, listener in opening_listeners:
        if tracer.is_on and details[2] & O_ACCMODE == O_RDONLY and details[0].endswith(suffixes):
            call_python(tracer, listener, details[0])
    return 0


def listen_for_opening(Tracer tracer, tuple suffixes, listener):
    """It is given the path of each such file that is opened for reading. The hook stays until the process ends."""
    if not opening_listeners:
        PySys_AddAuditHook(on_audited, NULL)
    opening_listeners.append((tracer, suffixes, listener))
