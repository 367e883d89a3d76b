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
    NOTES_CALL  # its detail is a method of the labeller's, and the call's name. It can go with any other role

cdef int MOST_MODEL_CALLS_SHOWN = 256  # with gradients, and as many without
cdef int MOST_MODELS_WITH_INPUTS_SHOWN = 8  # with more, the program is calling its layers one by one
cdef list roles = []
cdef bint follows_layers = False  # some tracer does


def assign_role(code, Role role, detail=None):
    roles.append((code, role, detail))
    if listening:
        apply_role(code, role, detail)


def share_role(original, rewritten):
    """torch.compile runs other code in a function's place. Unlike `assign_role`, this does not keep that alive."""
    cdef PyObject* site = find_site(<PyObject*>original)
    if listening and site and (<Site>site).role == STEPS_OPTIMIZER:
        apply_role(rewritten, STEPS_OPTIMIZER, None)


cdef int apply_roles() except -1:
    for code, role, detail in roles:
        apply_role(code, role, detail)
    return 0


cdef int apply_role(code, Role role, detail) except -1:
    cdef Site site = site_for(code)
    if role == NOTES_CALL:
        site.known_call = detail
    if site.role == role or (role == NOTES_CALL and site.role != PLAIN):
        return 0
    site.role, site.detail = role, detail
    return watch(site)


cdef inline int play_role(Site site, bint entering) except -1:
    if site.role == CALLS_MODULE:
        return enter_module() if entering else leave_module()
    return play_rarer_role(site, entering)


cdef int play_rarer_role(Site site, bint entering) except -1:
    cdef Role role = site.role
    cdef Tracer tracer
    if not entering and site.known_call is not None:
        note_call(site)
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


cdef int note_call(Site site) except -1:
    cdef Tracer tracer
    method, what = site.known_call
    owner = running_local("self") if site.code().co_varnames[:1] == ("self",) else None
    for tracer in tuple(tracers_on):
        tracer.tell(method, (what, owner))
    return 0


cdef int follow_passes(module, bint entering, int flags) except -1:
    """A model's first passes are shown to Python layer by layer. After those, a call costs nothing here."""
    global follows_layers
    cdef Tracer tracer
    cdef bint has_gradients = flags & WITH_GRADIENTS != 0
    follows_layers = False
    for tracer in tuple(tracers_on):
        if flags & OUTERMOST and tracer.model_count <= MOST_MODELS_WITH_INPUTS_SHOWN:
            tracer.tell("inputs.saw_call", (module, has_gradients, running_local("args"), running_local("kwargs")))
        if tracer.follows_layers:
            method = "passes.saw_layer_call" if entering else "passes.saw_return"
            tracer.follows_layers = tracer.tell(method, module) is True
        elif flags & OUTERMOST and tracer.model_calls_shown[has_gradients] < MOST_MODEL_CALLS_SHOWN:
            tracer.model_calls_shown[has_gradients] += 1
            tracer.follows_layers = tracer.tell("passes.saw_model_call", module) is True
        follows_layers |= tracer.follows_layers
    return 0


cdef int enter_module() except -1:
    """Most calls are of a layer inside a model. Unless we explain, those cost one event and touch no Python object."""
    cdef bool in_autocast = False
    cdef int flags = recorder.enter_module(&in_autocast)
    cdef Tracer tracer
    if not (flags or in_autocast or is_explaining or follows_layers):
        recorder.note(NULL, ENTER_MODULE, 0)
        return 0
    module = running_local("self")
    try:
        if flags or follows_layers:
            follow_passes(module, True, flags)
        if flags or in_autocast:
            for tracer in tuple(tracers_on):
                flags |= tracer.flags_of(module, flags, in_autocast)
    finally:
        recorder.note(NULL, ENTER_MODULE, flags)
    for tracer in explaining:
        tracer.enter_module(module)
    return 0


cdef int leave_module() except -1:
    for tracer in explaining:
        recorder.note((<Tracer>tracer).unnamed_module, END_CALL, 0)
    recorder.leave_module()
    if follows_layers:
        follow_passes(running_local("self"), False, 0)
    return 0
