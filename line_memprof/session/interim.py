"""Saves while the program runs: at intervals, and when someone asks."""

from __future__ import annotations

import functools
from collections.abc import Callable

from line_memprof.session import _signals, outputs

_SECONDS_BETWEEN_LOOKS = 0.5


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
