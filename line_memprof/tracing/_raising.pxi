# Tells the recorder when a failure to allocate reaches Python, where it is the program's to catch

cdef extern from "Python.h":
    ctypedef int (*initproc)(PyObject*, PyObject*, PyObject*) except -1
    ctypedef struct ErrorType "PyTypeObject":
        initproc tp_init

cdef initproc initialize_error = NULL
cdef list failure_listeners = []


cdef int confirm_and_initialize(PyObject* error, PyObject* arguments, PyObject* keywords) except -1:
    if recorder.confirm_failure():
        for tracer, listener in failure_listeners:
            call_python(tracer, listener, None)
    return initialize_error(error, arguments, keywords)


def listen_for_failures(Tracer tracer, listener):
    """It is called as the error is made, before the program can catch it."""
    failure_listeners.append((tracer, listener))


def watch_errors_of(type kind):
    """Takes the place of the class's C initializer. Python code sees no change, and `__init__` stays as it is."""
    global initialize_error
    if initialize_error == NULL:
        initialize_error = (<ErrorType*>kind).tp_init
        (<ErrorType*>kind).tp_init = confirm_and_initialize


def confirm_failure():
    """For a failure that reached the program as an error of another class. False if there was none."""
    return recorder.confirm_failure()
