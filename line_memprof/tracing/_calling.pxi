# Our Python runs inside the program's own calls, where it must neither be compiled nor raise

cdef object FAILED = object()  # true, so that a file which could not be judged is not ruled out
cdef object set_compiler = None


def pause_compiler_with(set_eval_frame):
    global set_compiler
    set_compiler = set_eval_frame


cdef object call_python(Tracer tracer, function, argument):
    compiler = None if set_compiler is None else set_compiler(None)
    try:
        return function(argument)
    except Exception as error:
        if is_from_signal_handler(error):
            raise
        tracer.fault = f"{type(error).__name__} in {getattr(function, '__name__', '?')}"
        return FAILED
    finally:
        if set_compiler is not None:
            set_compiler(compiler)


cdef bint is_from_signal_handler(error) except -1:
    """Such an error, a timeout for one, is meant for the program. Runs no Python, since the stack may be full."""
    handlers = [getattr(_signal.getsignal(number), "__code__", None) for number in range(1, _signal.NSIG)]
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_code not in handlers:
        entry = entry.tb_next
    return entry is not None
