"""Saves while the program runs: at intervals, and when someone asks."""

from __future__ import annotations

import functools
import gc
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from line_memprof.session import _signals, outputs

_SECONDS_BETWEEN_LOOKS = 0.5
_SWITCH_INTERVAL = 0.00005
_UNREACHABLE_THRESHOLD = 2**30
_restorers: list[Callable[[], None]] = []  # of the settings that saves have changed for now


class InterimSaves:
    """`save` runs on a thread of ours, and gives False once there will be nothing more to save."""

    def __init__(self, save: Callable[[], bool]) -> None:
        self._save = save

    def start_at_intervals(self, seconds: float) -> None:
        _signals.start_thread(functools.partial(self._repeat, functools.partial(_signals.sleep, seconds)))

    def start_on_request(self, output: str) -> None:
        """The wait is native, so a program that nobody asks never has to share the GIL."""
        if request := outputs.request_file(output):
            touches = _signals.Touches(request)
            _signals.start_thread(functools.partial(self._repeat, lambda: touches.wait(_SECONDS_BETWEEN_LOOKS)))

    def _repeat(self, wait: Callable[[], None]) -> None:
        wait()
        while self._save():
            wait()


@contextmanager
def giving_way() -> Iterator[None]:
    """Keeps a save from stalling the program. A setting that the program changes meanwhile stays as it set it.

    Each of torch's operators lets go of the GIL, and would then wait 5 ms to get it back from us. And the objects that
    we make would set off the cycle collector, which stops a large program for hundreds of milliseconds.
    """
    interval, (threshold, *_) = sys.getswitchinterval(), gc.get_threshold()

    def restore() -> None:
        if gc.get_threshold()[0] == _UNREACHABLE_THRESHOLD:
            gc.set_threshold(threshold)
        if interval > _SWITCH_INTERVAL and math.isclose(sys.getswitchinterval(), _SWITCH_INTERVAL):
            sys.setswitchinterval(interval + 1e-7)  # Python cuts it down to whole microseconds

    _restorers.append(restore)
    try:
        if interval > _SWITCH_INTERVAL:
            sys.setswitchinterval(_SWITCH_INTERVAL)
        gc.set_threshold(threshold and _UNREACHABLE_THRESHOLD)
        yield
    finally:
        restore()
        _restorers.remove(restore)


def _restore_in_child() -> None:
    """A fork leaves the saving thread behind, and a data loader's worker would then never collect its cycles."""
    while _restorers:
        _restorers.pop()()


os.register_at_fork(after_in_child=_restore_in_child)
