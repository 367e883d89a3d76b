"""Catches the endings that skip `atexit`: SIGTERM, SIGHUP and `os._exit`."""

from __future__ import annotations

import _thread
import functools
import os
import signal
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from line_memprof.session import _signals

_FATAL = (signal.SIGTERM, signal.SIGHUP)
_RELAY = signal.SIGRTMAX - 3  # never sent: it only names a Python handler


class Endings:
    """The program's own handlers win, and it still sees SIG_DFL where it set none."""

    def __init__(self, before_ending: Callable[[], None]) -> None:
        self._before_ending = before_ending
        self._pipe: tuple[int, int] | None = None
        real_exit, real_signal = os._exit, signal.signal

        @functools.wraps(real_exit)
        def exit_after_saving(status: int) -> NoReturn:
            try:
                before_ending()
            finally:
                real_exit(status)

        @functools.wraps(real_signal)
        def set_handler(signalnum: int, handler: Any) -> Any:
            previous = real_signal(signalnum, handler)
            if signalnum in _FATAL and self._pipe:  # a handler often restores the default and raises the signal again
                _signals.intercept(signalnum)
            return previous

        os._exit, signal.signal = exit_after_saving, set_handler

    def intercept_signals(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        self._pipe = os.pipe()
        signal.signal(_RELAY, lambda *_: self._end())
        if _signals.prepare(_RELAY, self._pipe[1]):
            for number in _FATAL:
                _signals.intercept(number)

    def release_signals(self) -> None:
        for number in _FATAL:
            _signals.release(number)
        self._pipe = None

    def watch_from_thread(self) -> None:
        """Python's handlers wait for the main thread, which can be stuck in a CUDA or NCCL call."""

        def wait(descriptor: int) -> None:
            if os.read(descriptor, 1):
                self._end()

        if self._pipe:
            _thread.start_new_thread(wait, (self._pipe[0],))

    def _end(self) -> None:
        try:
            self._before_ending()
        finally:
            self.end_if_signalled()

    @property
    def was_signalled(self) -> bool:
        return bool(_signals.caught())

    def end_if_signalled(self) -> None:
        if number := _signals.caught():
            self.release_signals()
            os.kill(os.getpid(), number)
