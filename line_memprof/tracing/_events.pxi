# Watched code, and what each of its events means to the recorder

# The compiler's names for comprehensions. Where Python makes functions of them, each call is still one pass.
cdef frozenset COMPREHENSIONS = frozenset(["<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"])


@cython.final
@cython.internal
cdef class Site:
    """A watched code object, known by its address. It is forgotten when it dies, before that address is used again."""
    cdef object code  # a _CodeReference
    cdef uintptr_t address
    cdef vector[Function*] functions  # one for each ledger that is on and profiles it
    cdef Role role
    cdef object detail  # of its role
    cdef object known_call  # the detail of NOTES_CALL
    cdef vector[int] line_starts  # see `watch_as_graph`: by code unit, the line that begins there, or 0
    cdef bint resumable, being_offered
    cdef uint64_t asked               # the value of `searches` when the searching tracers were last asked


Recorder.instance()  # makes `recorder`
cdef FlatMap[void*] site_index  # borrows from `sites`
cdef dict sites = {}            # by address
cdef list tracers_on = []
cdef list searching = []        # those of `tracers_on` that find their code as it starts to run
cdef uint64_t searches = 0
cdef dict file_is_searched = {}
cdef bint listening = False
cdef tuple explaining = ()      # those of `tracers_on` that explain
cdef bint is_explaining = False
cdef bint watches_outside = True
cdef LmpOperatorProbe* operator_probe = NULL
cdef object observes_alone = None
cdef bint probing_operators = False
cdef Shortcuts shortcuts


cdef inline PyObject* find_site(PyObject* code) noexcept:
    cdef void** entry = site_index.find(<uintptr_t>code)
    return <PyObject*>entry[0] if entry else NULL


cdef inline int take_shortcut(Function* function, PyObject* code, CodeEventKind kind, int line) except -1:
    if RARELY(has_greenlets | is_explaining):
        leave_line(code, line)
    recorder.note(function, kind, line)
    return 0


cdef inline void offer_shortcut(Site site) noexcept:
    if site.functions.size() == 1 and site.role == PLAIN and (site.asked == searches or not searching):
        shortcuts.open(<void*>site.address, site.functions[0])


cdef inline void close_shortcut(Site site) noexcept:
    shortcuts.close(<void*>site.address)


cdef Site site_for(code):
    cdef PyObject* known = find_site(<PyObject*>code)
    if known:
        return <Site>known
    cdef Site site = Site()
    site.code = _CodeReference(code, _forget_code)
    site.address = site.code.address = <uintptr_t><PyObject*>code
    site.resumable = code.co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR)
    sites[site.address] = site
    site_index.set(site.address, <void*>site)
    return site


class _CodeReference(weakref.ref):
    __slots__ = ("address",)


def _forget_code(reference):
    cdef Site site = sites.get(reference.address)
    if site is not None and site.code is reference:
        close_shortcut(site)
        site_index.erase(site.address)
        del sites[site.address]


cdef int search(code) except -1:
    cdef Tracer tracer
    filename = <object>(<PyCodeObject*>code).co_filename
    searched = file_is_searched.get(filename)
    if searched is None:
        searched = file_is_searched[filename] = any([call_python(tracer, tracer.wants_file, filename) for tracer in searching])
    if not listening or (not searched and find_site(<PyObject*>code) == NULL):
        return 0
    cdef Site site = site_for(code)
    site.asked = searches
    if not searched:
        return 0
    site.being_offered = True
    try:
        for tracer in list(searching):
            wanted = call_python(tracer, tracer.wants_file, filename)
            if wanted is FAILED or (wanted and call_python(tracer, tracer.offer, code) is FAILED):
                site.asked = 0  # so that its next call is another chance
                close_shortcut(site)
    finally:
        site.being_offered = False
    return 0


cdef inline PyObject* site_of_starting(PyObject* code) except? NULL:
    cdef PyObject* site = find_site(code)
    if not searching or (site and (<Site>site).asked == searches):
        return site
    search(<object>code)
    return find_site(code)


# Events. `line` is 0 for a frame that has not run a line yet.

cdef inline void place_nodes() noexcept:
    if probing_operators:
        operator_probe.place_nodes()


cdef int leave_line(PyObject* code, int line) except -1:
    """What has to be done before a thread moves on, to this code and line."""
    expect_switches()
    if is_explaining:
        if probing_operators and recorder.has_new_nodes():
            operator_probe.place_nodes()
        if watches_outside:
            recorder.end_stretch(code, line)
    return 0


cdef inline int note_for_each(Site site, CodeEventKind kind, int line) except -1:
    cdef size_t index
    if has_greenlets | is_explaining:
        leave_line(<PyObject*>site.address, line)
    for index in range(site.functions.size()):
        recorder.note(site.functions[index], kind, line)
    return 0


# Python can run during an event, and another thread may then drop `sites`. So each of these takes a reference first.

cdef inline int on_enter(PyObject* borrowed, int line) except -1:
    cdef Site site = <Site>borrowed
    note_for_each(site, ENTER, line)
    return 0 if site.role == PLAIN else play_role(site, True)


cdef inline int on_line(PyObject* code, int line) except -1:
    cdef Function* function = shortcuts.find(code)
    return take_shortcut(function, code, LINE, line) if function else on_line_at_site(code, line)


cdef int on_line_at_site(PyObject* code, int line) except -1:
    cdef PyObject* borrowed = find_site(code)
    if not borrowed:
        return 0
    cdef Site site = <Site>borrowed
    offer_shortcut(site)
    if site.role == MAKES_BUFFERS:
        show_buffer(site, line)
    return note_for_each(site, LINE, line)


cdef inline int on_leave(PyObject* borrowed) except -1:
    cdef Site site = <Site>borrowed
    if site.role != PLAIN:
        play_role(site, False)
    return note_for_each(site, LEAVE, 0)


def _on_collection(phase, info):
    recorder.note(NULL, COLLECTING, phase == "start")
