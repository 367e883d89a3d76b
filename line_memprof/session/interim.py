"""Saves while the program runs: at intervals, and when someone asks."""

from __future__ import annotations

import functools
import itertools
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from line_memprof.session import _signals, outputs

_SECONDS_BETWEEN_LOOKS = 0.5
_SWITCH_INTERVAL = 0.00005
_restorers: list[Callable[[], None]] = []  # one for each save that is under way


class InterimSaves:
    """`save` runs on a thread of ours, and gives False once there will be nothing more to save."""

    def __init__(self, save: Callable[[], bool]) -> None:
        self._save = save

    def start_at_intervals(self, seconds: float) -> None:
        _signals.start_thread(functools.partial(self._repeat, functools.partial(_signals.sleep, seconds)))

    def start_slowing(self, first: float, longest: float) -> None:
        """Each wait, in seconds, is twice the one before."""
        waits = itertools.accumulate(
            itertools.repeat(2), lambda wait, factor: min(wait * factor, longest), initial=first
        )
        _signals.start_thread(functools.partial(self._repeat, lambda: _signals.sleep(next(waits))))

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
    """Keeps a save from stalling the program. If the program sets the switch interval meanwhile, its value stays.

    Each of torch's operators lets go of the GIL, and would then wait 5 ms to get it back from us.
    """
    interval = sys.getswitchinterval()

    def restore() -> None:
        if interval > _SWITCH_INTERVAL and math.isclose(sys.getswitchinterval(), _SWITCH_INTERVAL):
            sys.setswitchinterval(interval + 1e-7)  # Python cuts it down to whole microseconds

    _restorers.append(restore)
    try:
        if interval > _SWITCH_INTERVAL:
            sys.setswitchinterval(_SWITCH_INTERVAL)
        yield
    finally:
        restore()
        _restorers.remove(restore)


def _restore_in_child() -> None:
    """A fork leaves behind the saving thread, which would have done this."""
    while _restorers:
        _restorers.pop()()


os.register_at_fork(after_in_child=_restore_in_child)
