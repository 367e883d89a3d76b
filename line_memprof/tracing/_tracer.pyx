# cython: language_level=3, autotestdict=False, auto_pickle=False
#
# cython: c_string_type=unicode, c_string_encoding=utf8
"""Carries CPython's call and line events to the ledgers of the profilers that are on.

Python decides which code is watched, once per file and once per code object. The events themselves run no Python.
"""
import _signal
import _thread
import gc
import sys
import weakref
from operator import attrgetter

cimport cython
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.string cimport memset
from libcpp cimport bool
from libcpp.vector cimport vector

from ._ledger cimport *


cdef extern from "Python.h":
    const long PY_VERSION_HEX
    const int PyTrace_CALL, PyTrace_LINE, PyTrace_RETURN
    const int CO_GENERATOR, CO_COROUTINE, CO_ASYNC_GENERATOR, CO_VARARGS
    ctypedef struct PyCodeObject:
        PyObject* co_filename
    ctypedef struct PyMethodDef:
        pass
    int PyCode_Addr2Line(PyCodeObject* code, int offset)
    dict PyObject_GenericGetDict(object owner, void* context)
    object PyFrame_GetCode "(PyObject*)PyFrame_GetCode"(PyFrameObject* frame)
    PyFrameObject* PyEval_GetFrame()
    int PyFrame_GetLineNumber(PyFrameObject* frame)

cdef extern from "tracer/monitoring.h":
    object bare_builtin "lmp::bare_builtin"(PyMethodDef* definition, void* callback)
    int int_value "lmp::int_value"(PyObject* number)

cdef extern from "tracer/shortcuts.h" namespace "lmp":
    cdef cppclass Shortcuts:
        Function* find(const void* code)
        void open(const void* code, Function* function)
        void close(const void* code)

cdef extern from "odds.h":
    bint RARELY(bint condition)

cdef extern from "tracer/locals.h":
    object running_local "lmp::running_local"(str name)
    object variable_of "lmp::variable_of"(object frame, str name)


cdef bint HAS_MONITORING = PY_VERSION_HEX >= 0x030C0000

include "_calling.pxi"
include "_roles.pxi"
include "_events.pxi"
include "_generated.pxi"
include "_greenlets.pxi"
include "_monitoring.pxi"
include "_settrace.pxi"
include "_listening.pxi"
include "_raising.pxi"
include "_opening.pxi"
include "_heap.pxi"
include "_cards.pxi"
include "_reporting.pxi"


@cython.final
cdef class Tracer:
    """One profiler's ledger and the code that it watches."""

    cdef Ledger* ledger
    cdef vector[Function*] functions
    cdef dict index_of
    cdef readonly list codes
    cdef readonly bint is_on
    cdef readonly str fault  # the class of the last error that our own Python raised during an event
    cdef object wants_file, offer

    # Python's account of what tensors are for. It refers to this tracer, so it is held only while the tracer is on.
    cdef object labeller
    cdef FlatMap[int] model_numbers  # these two are by a module's address
    cdef FlatMap[int] cast_sizes   # in granules
    cdef uint64_t model_count, turns, turns_in_mode
    cdef bint had_gradients, follows_layers
    cdef int[2] model_calls_shown  # to Python, without gradients and with them

    # To explain: a second ledger, whose functions are nn.Module instances, and Python's account of those.
    cdef Ledger* module_ledger
    cdef vector[Function*] module_functions
    cdef Function* unnamed_module  # the first of that ledger's functions, for modules that could not be looked at
    cdef object observer
    cdef FlatMap[Function*] live_modules  # by address

    def __cinit__(self):
        self.ledger = new Ledger()
        self.index_of = {}
        self.codes = []
        recorder.add(self.ledger[0])

    def __dealloc__(self):
        recorder.remove(self.ledger[0])
        del self.ledger
        if self.module_ledger:
            recorder.remove(self.module_ledger[0])
            del self.module_ledger

    def explain_with(self, observer):
        """`observer.saw_module` gives a module's number."""
        self.observer = observer
        self.module_ledger = new Ledger()
        self.unnamed_module = self.module_ledger.add_function(1, False, False)
        recorder.add(self.module_ledger[0])
        self.ledger.explain()

    def add_code(self, code, bint is_library=False):
        """Watch a code object. Gives its index in `codes`."""
        index = self.index_of.get(id(code))
        if index is None:
            is_comprehension = code.co_name in COMPREHENSIONS
            self.functions.push_back(self.ledger.add_function(code.co_firstlineno, is_comprehension, is_library))
            index = self.index_of[id(code)] = len(self.codes)
            self.codes.append(code)
        if self.is_on:
            self.connect(code, index)
        return index

    def add_generated(self, Made kind, continues, dict routes, bint calls_modules=False, bint has_gradients=False):
        """Gives an index for `add_twin`. A route is the (index, line) pairs that a line stands for, outermost first.

        The code itself is not kept, since Dynamo frees a graph's memory when its code dies.
        """
        cdef Generated generated = as_generated(self, kind, continues, routes)
        generated.calls_modules, generated.has_gradients = calls_modules, has_gradients
        self.functions.push_back(self.ledger.add_generated(generated))
        self.codes.append(None)
        return len(self.codes) - 1

    def has_code(self, code):
        return id(code) in self.index_of

    def index_of_code(self, code):
        return self.index_of.get(id(code))

    def add_twin(self, code, size_t index):
        """Count a code object as the one at `index`, for as long as it lives and this tracer stays on."""
        if self.is_on:
            self.connect(code, index)

    def pause_code(self, size_t index):
        """Stop watching a code object until it is added again. A frame of it on this thread is left."""
        if self.is_on:
            recorder.note(self.functions[index], LEAVE, 0)
            self.disconnect(site_for(self.codes[index]))

    def search_with(self, wants_file, offer):
        """Have `offer(code)` called as code first runs, in the files that pass `wants_file(name)`."""
        self.wants_file, self.offer = wants_file, offer
        if self.is_on:
            self.start_search()

    def switch_on(self, labeller=None):
        if self.is_on:
            return
        self.labeller = labeller
        start_listening()
        if self.module_ledger:
            recorder.start_watching_outside(is_explaining)
        recorder.switch_on(self.ledger[0])
        self.is_on = True
        tracers_on.append(self)
        if self.module_ledger:
            recorder.switch_on(self.module_ledger[0])
            set_explaining((*explaining, self))
        apply_roles()
        for index in range(len(self.codes)):
            if self.codes[index] is not None:
                self.connect(self.codes[index], index)
        subscribe_globally()
        self.adopt_running_frames()
        if self.offer is not None:
            self.start_search()

    def switch_off(self):
        if not self.is_on:
            return
        place_nodes()
        self.is_on = self.follows_layers = False
        self.labeller = None
        tracers_on.remove(self)
        if self in searching:
            searching.remove(self)
            file_is_searched.clear()
        for site in list(sites.values()):
            self.disconnect(site)
        recorder.switch_off(self.ledger[0])
        if self.module_ledger:
            set_explaining(tuple([other for other in explaining if other is not self]))
            recorder.switch_off(self.module_ledger[0])
        subscribe_globally()
        stop_listening_if_idle()

    def report(self, most_owners=None):
        """The ledger's figures so far, as csrc/ledger/report.h lays them out. `lines` is a `Lines`.

        `functions_run` has every function that ran. With `most_owners`, a larger report is cut down, and
        `abridged` is true.
        """
        cdef Report report = recorder.report(self.ledger[0])
        cdef size_t at
        ran = {
            report.lines[at].function
            for at in range(report.lines.size())
            if report.lines[at].hits or report.lines[at].usage.size()
        }
        cdef bint abridged = most_owners is not None and abridge(report, most_owners)
        return handed_over(report, self.functions.size()) | {"functions_run": ran, "abridged": abridged}

    def module_report(self):
        return recorder.report(self.module_ledger[0])

    def live_blocks(self):
        return recorder.live_blocks(self.ledger[0])

    def growth(self):
        return recorder.growth(self.ledger[0])

    def hits(self, size_t index):
        """How often each line of a watched code object has run, by its number."""
        return dict(recorder.hits(self.functions[index][0]))

    def backward_count(self):
        return self.ledger.backward_count()

    def take_pulse(self):
        """The fields of Pulse in csrc/ledger/report.h."""
        cdef Pulse pulse = recorder.take_pulse(self.ledger[0])
        return pulse.level, pulse.high, pulse.turns, pulse.backwards, pulse.steps

    def unknown_share(self):
        return recorder.unknown_share(self.ledger[0])

    def failure_count(self):
        return recorder.failure_count(self.ledger[0])

    def label(self, labels):
        """Say what blocks are for: (device, address, bytes, kind, origin) for each."""
        cdef vector[Label] converted
        cdef Label one
        for one.device, one.address, one.bytes, one.kind, one.origin in labels:
            converted.push_back(one)
        recorder.label(self.ledger[0], converted)

    def describe_found(self, uint64_t address, str dtype, shape):
        """Say which tensor a block is, where no operator was seen to make it."""
        recorder.describe_found(self.ledger[0], address, as_tensor("", dtype, shape))

    def forget_module(self, uintptr_t identity):
        self.live_modules.erase(identity)
        self.model_numbers.erase(identity)
        self.cast_sizes.erase(identity)

    cdef object tell(self, str method, argument):
        return FAILED if self.labeller is None else call_python(self, attrgetter(method)(self.labeller), argument)

    cdef int flags_of(self, module, int flags, bint in_autocast) except -1:
        """The ModuleFlags of a call that torch's state does not give."""
        cdef uintptr_t identity = <uintptr_t><PyObject*>module
        cdef int more = 0
        if in_autocast and not self.cast_sizes.find(identity):
            if (size := self.tell("cast_size", module)) is not FAILED:
                self.cast_sizes.set(identity, size)
        if in_autocast and self.cast_sizes.find(identity):
            more = self.cast_sizes.find(identity)[0] << CAST_SHIFT
        if not flags & OUTERMOST:
            return more
        if self.model_numbers.find(identity):
            more |= REPEATED | self.model_numbers.find(identity)[0] << MODEL_SHIFT
            self.count_turn(flags & WITH_GRADIENTS)
        elif self.tell("saw_model", module) is not FAILED:
            self.model_count += 1
            self.model_numbers.set(identity, self.model_count % 64)
            more |= self.model_count % 64 << MODEL_SHIFT
        return more | (EVALUATING if PyObject_GenericGetDict(module, NULL).get("training") is False else 0)

    cdef int count_turn(self, bint has_gradients) except -1:
        """What holds a leak has to be found while the function that leaks is still running. Looking makes this thread
        catch up with the journal, so it is done often only as a loop begins, which a change of grad mode may mean."""
        self.turns += 1
        self.turns_in_mode = self.turns_in_mode + 1 if has_gradients == self.had_gradients else 0
        self.had_gradients = has_gradients
        if self.turns % 64 == 0 or self.turns in (4, 8, 24) or self.turns_in_mode in (4, 8, 24):
            self.tell("saw_turns", self.turns)
        return 0

    cdef int enter_module(self, module) except -1:
        cdef Function** known = self.live_modules.find(<uintptr_t><PyObject*>module)
        cdef Function* function = known[0] if known else self.meet_module(module)
        if self.is_on:  # another thread may have turned it off while Python ran
            recorder.note(function, CALL, 1)
        return 0

    cdef Function* meet_module(self, module) except NULL:
        number = call_python(self, self.observer.saw_module, module)
        if number is FAILED:
            return self.unnamed_module
        cdef size_t index = number
        while index >= self.module_functions.size():
            self.module_functions.push_back(self.module_ledger.add_function(1, False, False))
        self.live_modules.set(<uintptr_t><PyObject*>module, self.module_functions[index])
        return self.module_functions[index]

    cdef size_t position_in(self, Site site) noexcept:
        """Of this tracer's function among the site's, or their number if it has none."""
        cdef size_t position = 0
        while position < site.functions.size() and not site.functions[position].belongs_to(self.ledger):
            position += 1
        return position

    cdef int connect(self, code, size_t index) except -1:
        cdef Site site = site_for(code)
        cdef size_t position = self.position_in(site)
        if position == site.functions.size():
            site.functions.push_back(self.functions[index])
        elif site.functions[position] != self.functions[index]:  # a twin has been named as a target
            site.functions[position] = self.functions[index]
        else:
            return 0
        return watch(site)

    cdef int disconnect(self, Site site) except -1:
        cdef size_t position = self.position_in(site)
        if position == site.functions.size():
            return 0
        site.functions.erase(site.functions.begin() + position)
        return subscribe(site)

    cdef int start_search(self) except -1:
        global searches
        if self not in searching:
            searching.append(self)
        searches += 1
        file_is_searched.clear()
        for site in list(sites.values()):
            close_shortcut(site)
        subscribe_globally()
        restart_disabled()
        for stack in running_code().values():
            for code, _ in stack:
                search(code)
        return 0

    cdef int adopt_running_frames(self) except -1:
        if not self.codes:
            return 0
        for thread_id, stack in running_code().items():
            for code, line in stack:
                index = self.index_of.get(id(code))
                if index is not None and line is not None:
                    recorder.adopt_frame(thread_id, self.functions[index], line)
        return 0


cdef dict running_code():
    """Each thread's code objects and line numbers, outermost first."""
    cdef dict stacks = {}
    for thread_id, frame in sys._current_frames().items():
        stack = stacks[thread_id] = []
        while frame is not None:
            stack.append((frame.f_code, frame.f_lineno))
            frame = frame.f_back
        stack.reverse()
    return stacks


def first_argument(frame):
    """That of a function's call, or None. Like `variables_of`, it changes nothing that the program can see."""
    code = frame.f_code
    try:
        if code.co_argcount:
            return variable_of(frame, code.co_varnames[0])
        rest = variable_of(frame, code.co_varnames[code.co_kwonlyargcount]) if code.co_flags & CO_VARARGS else None
    except NameError:
        return None
    return rest[0] if isinstance(rest, (tuple, list)) and rest else None


def variables_of(frame):
    """The names and values in a function's frame. Unlike `f_locals`, it changes nothing that the program can see."""
    code = frame.f_code
    found = []
    for name in dict.fromkeys(code.co_varnames + code.co_cellvars + code.co_freevars):
        try:
            found.append((name, variable_of(frame, name)))
        except NameError:
            pass
    return found
