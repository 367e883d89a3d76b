"""Connects the probe to torch's allocator when the program starts CUDA, and says why if that cannot be done."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import enum
import os
from collections.abc import Callable
from types import ModuleType

from line_memprof import dry_run, internals
from line_memprof.errors import MemprofError, say
from line_memprof.import_hook import when_imported
from line_memprof.native.build import build, build_all
from line_memprof.native.libraries import ALLOCATOR_PROBE, OPERATOR_PROBE, Library
from line_memprof.tracing import _tracer, known_code

_CACHING_VARIABLE = "PYTORCH_NO_CUDA_MEMORY_CACHING"
_USE_CUDA = "Put the model and its inputs on a CUDA device; with no GPU, use `memprof --dry-run`."


class Access(enum.IntEnum):
    """LmpAccess in csrc/probe_api.h."""

    NOTHING = 0
    TOTALS = 1
    EVENTS = 2


def load_table(library: Library, symbol: str) -> int:
    """The address of a probe's C table. The library stays loaded, since a tracker cannot be detached."""
    path = build(library)
    try:
        return ctypes.addressof(ctypes.c_char.in_dll(ctypes.CDLL(str(path)), symbol))
    except (OSError, ValueError) as error:
        raise MemprofError(
            f"Cannot load {library.title}: {error}. Set LINE_MEMPROF_CACHE to a folder that allows programs to run, "
            "or CXX to a compiler whose libstdc++ is no newer than this Python's."
        ) from error


def _describe(error: Exception) -> str:
    if isinstance(error, MemprofError):
        return str(error)
    return (
        f"This torch is not laid out as line_memprof expects ({error!r}). "
        "Upgrade line_memprof, or use an earlier torch."
    )


class Connection:
    def __init__(self) -> None:
        self.access: Access | None = None  # None until CUDA starts
        self._problem: str | None = None
        self.on_cuda_start: list[Callable[[], None]] = []
        self.has_watched_code = False  # by any profiler
        self.sees_pinned = False
        self._operators_loaded = False
        self._explain_problem: str | None = None
        self._wanted = self._explanations_wanted = False
        self._make_lock()
        os.register_at_fork(after_in_child=self._make_lock)  # a thread that the fork left behind may hold it

    def _make_lock(self) -> None:
        self._lock = _thread.RLock()  # gevent replaces that of `threading`

    def want(self, *, explain: bool) -> None:
        with self._lock:
            if not self._wanted:
                self._wanted = True
                when_imported("torch", self._prepare)
                when_imported("greenlet", _tracer.follow_greenlets)
            if explain and not self._explanations_wanted:
                self._explanations_wanted = True
                when_imported("torch", self._prepare_to_explain)

    # These two run inside the program's `import torch`, so nothing that goes wrong in them may be raised.

    def _prepare(self, torch: ModuleType) -> None:
        try:
            if self._explanations_wanted:
                with contextlib.suppress(MemprofError):  # each is asked for again, and then reports its own failure
                    build_all([ALLOCATOR_PROBE, OPERATOR_PROBE])
            # Compile now: CUDA's start-up holds a lock, and an error there would be the program's.
            probe = load_table(ALLOCATOR_PROBE, "line_memprof_probe")
            if not _tracer.watch_backward_through(internals.RUN_BACKWARD.require()):
                internals.RUN_BACKWARD.lose()
            self.sees_pinned = _tracer.watch_pinned(probe)
            if not self.sees_pinned:
                internals.PINNED_ALLOCATOR.note()
            if not _tracer.find_workspace_makers(probe):
                internals.WORKSPACE_MAKERS.note()
            known_code.assign_roles(torch)
            _tracer.watch_errors_of(torch.OutOfMemoryError)
            _tracer.pause_compiler_with(internals.SET_EVAL_FRAME.require())  # else it would trace our callbacks
            if (when_cuda_starts := internals.LAZY_CALL.require()) is None:
                raise MemprofError(internals.LAZY_CALL.loss.warning)
            when_cuda_starts(lambda: self._attach(probe))
        except Exception as error:
            self._fail(_describe(error))

    def _prepare_to_explain(self, torch: ModuleType) -> None:
        try:
            probe = load_table(OPERATOR_PROBE, "line_memprof_operator_probe")
            known_code.assign_roles_for_explaining(torch)
            _tracer.set_operator_probe(probe, lambda: internals.PROFILER_IS_ENABLED.get() is False)
            self._operators_loaded = True
        except Exception as error:
            self._explain_problem = f"Tensors, reads and backward bytes were not recorded. {_describe(error)}"

    @property
    def explains(self) -> bool:
        return self._operators_loaded and self.access is Access.EVENTS

    def _attach(self, probe: int) -> None:
        self.access = Access(_tracer.attach_probe(probe))
        _tracer.note_earlier_processes()
        for callback in self.on_cuda_start:
            callback()
        if self.access is Access.NOTHING:
            self._fail(
                "A pluggable allocator has replaced torch's, and it reports nothing. "
                "Run without `change_current_allocator` to profile this program."
            )

    def _fail(self, problem: str) -> None:
        self._problem = f"Memory was not measured. {problem}"
        say(self._problem)

    @property
    def cuda_started(self) -> bool:
        # torch.cuda.is_initialized would do, but tests often mock it.
        is_initialized, is_in_bad_fork = internals.CUDA_IS_INITIALIZED.get(), internals.CUDA_IS_IN_BAD_FORK.get()
        if is_initialized is None:
            is_initialized = self.access is not None
        return is_initialized and not (is_in_bad_fork and is_in_bad_fork())

    def assess(
        self, saw_memory: bool, saw_uncached: bool, *, explain: bool, has_failed: bool
    ) -> tuple[bool, list[str]]:
        """Whether memory was measured at all, and what the user has to know about the figures."""
        if self._problem:
            return False, [self._problem]
        if saw_uncached or (self.access is not None and not saw_memory and _CACHING_VARIABLE in os.environ):
            return saw_memory, [
                "The allocator's caching was turned off, and what is allocated meanwhile cannot be seen. "
                f"Unset {_CACHING_VARIABLE}, and leave `torch.cuda.caching_allocator_enable` on."
            ]
        if self.access is Access.TOTALS:
            return True, [
                "The cudaMallocAsync backend has totals and no events, so only Mem is known, and other threads' "
                "memory can land on a line. For the rest, remove backend:cudaMallocAsync from PYTORCH_CUDA_ALLOC_CONF."
            ]
        if not saw_memory and has_failed:
            return True, ["The program failed before it used any CUDA memory, so there are no bytes to show."]
        if not saw_memory:
            return True, [
                "The program never used CUDA memory while it was profiled, so there are no bytes to show. "
                + (dry_run.why_unused() if dry_run.is_active() else _USE_CUDA)
            ]
        return True, [self._explain_problem] if explain and self._explain_problem else []


connection = Connection()
