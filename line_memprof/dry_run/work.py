"""Reads the work that a trial's operators would do on a real GPU: see csrc/dry_run/operators/work.cpp."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import sys
from collections import defaultdict
from types import ModuleType
from typing import Any

from line_memprof.data.schema import Amounts, Work
from line_memprof.import_hook import when_imported

_AMOUNTS = "products", "operations", "seconds", "to_host", "to_device"
_MOST_STEPS = 1000


class _Totals(ctypes.Structure):
    _fields_ = [(name, ctypes.c_double) for name in (*_AMOUNTS, "host_memory")]


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(os.environ["LINE_MEMPROF_SMALL_OPS"])


def writes_to(address: int) -> int:
    """How often an operator has written the storage that begins there."""
    return int(_library().line_memprof_writes_to(ctypes.c_void_p(address)))


class WorkMeter:
    def __init__(self) -> None:
        self._after_steps: dict[int, list[Amounts]] = defaultdict(list)  # by optimizer
        self._drawn_in_first_step: int | None = None
        when_imported("torch.optim.optimizer", self._listen)

    def _listen(self, module: ModuleType) -> None:
        module.register_optimizer_step_post_hook(self._after_step)

    def _after_step(self, optimizer: Any, *_: object) -> None:
        torch = sys.modules["torch"]
        if torch.compiler.is_compiling() or not torch.cuda.is_initialized():
            return
        if len(readings := self._after_steps[id(optimizer)]) < _MOST_STEPS:
            readings.append(self._read()[0])
        if self._drawn_in_first_step is None:
            self._drawn_in_first_step = _random_numbers_drawn()

    def _read(self) -> tuple[Amounts, int, list[str]]:
        totals, read = _Totals(), _library().line_memprof_work
        read.restype = ctypes.c_char_p
        names = read(ctypes.byref(totals)).decode().split()
        amounts: Any = {name: getattr(totals, name) for name in _AMOUNTS}
        return amounts, round(totals.host_memory), names

    def work(self) -> Work | None:
        if "torch" not in sys.modules or not sys.modules["torch"].cuda.is_initialized():
            return None
        whole, host_memory, operators = self._read()
        drawn = self._drawn_in_first_step
        return {
            "whole": whole,
            "step": _typical_step(next(iter(self._after_steps.values()), [])),
            "host_memory": host_memory,
            "operators": operators,
            "random_numbers": _random_numbers_drawn() if drawn is None else drawn,
        }


def _typical_step(readings: list[Any]) -> Amounts | None:
    """The least, since a trial favours the largest batches. The first has the setup, and the last may be short."""
    steps: Any = [{name: end[name] - start[name] for name in _AMOUNTS} for start, end in itertools.pairwise(readings)]
    least: Amounts | None = min(steps[:-1] or steps, key=lambda step: step["operations"], default=None)
    return least


def _random_numbers_drawn() -> int | None:
    """torch moves its generators on in host code, so this is what a real run would have drawn."""
    cuda = sys.modules["torch"].cuda
    if cuda.is_current_stream_capturing():  # torch refuses to say then
        return None
    return sum(generator.get_offset() for generator in cuda.default_generators)
