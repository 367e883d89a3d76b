# Library functions whose calls say what memory is for. line_memprof/tracing/known_code.py lists them.

cpdef enum Role:
    PLAIN
    SWITCHES_CACHING
    CALLS_MODULE
    STEPS_OPTIMIZER
    RUNS_BACKWARD
    OPENS_SCOPE  # its detail is an Origin
    TAKES_TENSORS  # the detail of this and the next is a method of the labeller, and the variables to give it
    LEAVES_TENSORS
    OBSERVES_OPERATORS
    MAKES_BUFFERS  # its detail is as for `watch_buffers`

cdef list roles = []


def assign_role(code, Role role, detail=None):
    roles.append((code, role, detail))
    if listening:
        apply_role(code, role, detail)


cdef int apply_roles() except -1:
    for code, role, detail in roles:
        apply_role(code, role, detail)
    return 0


cdef int apply_role(code, Role role, detail) except -1:
    cdef Site site = site_for(code)
    if site.role == role:
        return 0
    site.role, site.detail = role, detail
    return watch(site)


cdef int play_role(Site site, bint entering) except -1:
    cdef Role role = site.role
    cdef Tracer tracer
    if role == CALLS_MODULE:
        return enter_module() if entering else leave_module()
    if role == OPENS_SCOPE:
        recorder.note(NULL, ENTER_SCOPE if entering else LEAVE_SCOPE, site.detail)
    elif role == STEPS_OPTIMIZER:
        recorder.note(NULL, ENTER_SCOPE if entering else LEAVE_SCOPE, OPTIMIZER_STEP)
        for tracer in tuple(tracers_on):
            tracer.tell("saw_optimizer", running_local("args")[0])
            if not entering:
                tracer.count_turn(True)
    elif role == RUNS_BACKWARD and entering:
        for tracer in tuple(tracers_on):
            if not tracer.model_count:  # else the calls of its models are counted
                tracer.count_turn(True)
    elif role == (TAKES_TENSORS if entering else LEAVES_TENSORS):
        method, *variables = site.detail
        try:
            values = tuple([running_local(variable) for variable in variables])
        except NameError:  # an exception is leaving the function before it has set one
            return 0
        for tracer in tuple(tracers_on):
            tracer.tell(method, values if len(values) > 1 else values[0])
    elif role == SWITCHES_CACHING:
        recorder.check_caching()
    elif role == OBSERVES_OPERATORS and probing_operators:
        operator_probe.observe_all()
    return 0


cdef int enter_module() except -1:
    """Most calls are of a layer inside a model. Unless we explain, those cost one event and touch no Python object."""
    cdef bool in_autocast = False
    cdef int flags = recorder.enter_module(&in_autocast)
    cdef Tracer tracer
    if not (flags or in_autocast or explaining):
        recorder.note(NULL, ENTER_MODULE, 0)
        return 0
    module = running_local("self")
    try:
        for tracer in tuple(tracers_on):
            flags |= tracer.flags_of(module, flags, in_autocast)
    finally:
        recorder.note(NULL, ENTER_MODULE, flags)
    for tracer in tuple(explaining):
        tracer.enter_module(module)
    return 0


cdef int leave_module() except -1:
    for tracer in explaining:
        recorder.note((<Tracer>tracer).unnamed_module, END_CALL, 0)
    recorder.leave_module()
    return 0
