# One registration for the process, however many profilers are on

cdef int start_listening() except -1:
    global listening, engine_is_watched
    if listening:
        return 0
    if HAS_MONITORING:
        claim_tool()
    else:
        settrace_start(trace, _thread)
    listening = engine_is_watched = True
    gc.callbacks.append(_on_collection)
    return 0


cdef int stop_listening_if_idle() except -1:
    global listening, engine_is_watched
    if not listening or tracers_on:
        return 0
    listening = engine_is_watched = False
    if _on_collection in gc.callbacks:
        gc.callbacks.remove(_on_collection)
    if HAS_MONITORING:
        release_tool()
    else:
        settrace_stop()
    site_index.clear()
    sites.clear()
    return 0


cdef int watch(Site site) except -1:
    subscribe(site)
    # Code that the search just offered was never disabled, and a restart for each would redo all the others.
    return 0 if site.being_offered else restart_disabled()


cdef int restart_disabled() except -1:
    """A location that answered DISABLE stays off, even for the next holder of our id."""
    global disabled_somewhere
    if disabled_somewhere:
        disabled_somewhere = False
        sys.monitoring.restart_events()
    return 0


def set_operator_probe(uintptr_t address, is_alone):
    """`is_alone()` says that torch's own profiler is not running."""
    global operator_probe, observes_alone
    observes_alone = is_alone
    operator_probe = <LmpOperatorProbe*>address
    update_operator_probe()


cdef int set_explaining(tuple tracers) except -1:
    global explaining, is_explaining
    explaining, is_explaining = tracers, len(tracers) > 0
    return update_operator_probe()


cdef int update_operator_probe() except -1:
    global probing_operators
    if probing_operators == (operator_probe != NULL and is_explaining):
        return 0
    probing_operators = not probing_operators
    if probing_operators:
        operator_probe.start(&operator_sink, observes_alone())
        recorder.forget_nodes()
    else:
        operator_probe.stop()
    return 0


def attach_probe(uintptr_t address):
    """Connect the probe's table, once CUDA has started. Gives an LmpAccess."""
    access = recorder.attach(<LmpProbe*>address)
    for tracer in tuple(searching):
        (<Tracer>tracer).start_search()
    return access


def watch_backward_through(method):
    """`method` is the engine's `run_backward`, as its class has it. False if it is of a kind that we cannot watch."""
    return watch_engine(method)


def watch_pinned(uintptr_t address):
    """Takes the probe's table. False if torch's allocator of pinned memory is not as expected."""
    return recorder.watch_pinned(<LmpProbe*>address)


def find_workspace_makers(uintptr_t address):
    """Takes the probe's table. False if cuBLAS's workspaces cannot be told from tensors."""
    return (<LmpProbe*>address).find_workspace_makers()
