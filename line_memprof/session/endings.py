"""Catches the endings that skip `atexit`, and the errors that end a process without reaching the interpreter."""

from __future__ import annotations

import contextlib
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from line_memprof import patches
from line_memprof.session import _signals

# Those that end a process by default and come from outside it. A crash cannot wait for Python to save.
_FATAL = tuple(
    signal.Signals[f"SIG{name}"]
    for name in ("TERM", "HUP", "INT", "QUIT", "USR1", "USR2", "ALRM", "VTALRM", "XCPU", "PIPE", "PWR")
)
_RELAY = signal.SIGRTMAX - 3
PATIENCE = 10  # seconds


class Endings:
    """The program's own handlers win, and it still sees SIG_DFL where it set none."""

    def __init__(self, before_ending: Callable[[], None], on_error: Callable[[BaseException | None], object]) -> None:
        self._before_ending, self._on_error = before_ending, on_error
        self._intercepting = False
        patches.EXIT_AT_ONCE.wrap(self._exit_after_saving)
        patches.EXIT.wrap(self._exit_noting_error)
        patches.SET_SIGNAL_HANDLER.wrap(self._set_handler)
        patches.PROCESS_BOOTSTRAP.wrap(self._bootstrap_noting_error)

    def _exit_after_saving(self, exit_at_once: Callable[[int], NoReturn], status: int) -> NoReturn:
        try:
            if status:
                self._on_error(sys.exc_info()[1] or SystemExit(status))
            self._before_ending()
        finally:
            exit_at_once(status)

    def _exit_noting_error(self, real_exit: Callable[[Any], NoReturn], status: Any = None, /) -> NoReturn:
        """torch's `spawn` and Hydra print an error themselves, and then exit from inside the `except` block."""
        if status:
            self._on_error(sys.exc_info()[1])
        real_exit(status)

    def _set_handler(self, real_signal: Callable[..., Any], signalnum: int, handler: Any) -> Any:
        previous = real_signal(signalnum, handler)
        if signalnum in _FATAL and self._intercepting:  # a handler often restores the default, to raise it again
            _signals.intercept(signalnum)
        return previous

    def _bootstrap_noting_error(self, bootstrap: Callable[..., Any], process: Any, *args: Any, **kwargs: Any) -> Any:
        """multiprocessing catches whatever leaves `Process.run`, prints it, and exits with status 1."""
        real_run = process.run

        def run() -> None:
            del process.run
            try:
                real_run()
            except BaseException as error:
                if not isinstance(error, SystemExit) or error.code:
                    self._on_error(error)
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # hides this frame
                raise

        process.run = run
        return bootstrap(process, *args, **kwargs)

    def intercept_signals(self) -> None:
        with contextlib.suppress(ValueError):  # only the main thread may set a handler
            signal.signal(_RELAY, lambda *_: self._end())
            self._intercepting = _signals.prepare(_RELAY, PATIENCE)
        for number in _FATAL if self._intercepting else ():
            _signals.intercept(number)

    def release_signals(self) -> None:
        for number in _FATAL:
            _signals.release(number)
        self._intercepting = False

    def watch_from_thread(self) -> None:
        """Python's handlers wait for the main thread, which can be stuck in a CUDA or NCCL call."""

        def wait() -> None:
            _signals.wait()
            self._end()

        if self._intercepting:
            _signals.start_thread(wait)

    def _end(self) -> None:
        try:
            self._before_ending()
        finally:
            _signals.end_if_caught()

    @property
    def was_signalled(self) -> bool:
        return bool(_signals.caught())

    def end_if_signalled(self) -> None:
        _signals.end_if_caught()
