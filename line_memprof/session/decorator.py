"""`profile`, which can stay in the code. Without `memprof` or LINE_MEMPROF=1 it does nothing."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import cached_property
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

from line_memprof.inheritance import RUN_VARIABLE

if TYPE_CHECKING:
    from line_memprof.session.session import Session

T = TypeVar("T")


def _session() -> Session | None:
    requested = os.environ.get("LINE_MEMPROF", "").strip().lower() not in ("", "0", "false", "no", "off")
    if not requested and RUN_VARIABLE not in os.environ:
        return None
    from line_memprof.session.session import Session

    return Session.current or Session.from_environment(profile)


class Marker:
    """Marks functions, classes and sections of code. Its other methods are those of the run's `LineProfiler`."""

    def __init__(self) -> None:
        self._sections: dict[int, list[list[int]]] = {}  # the open ones, by the identity of their frame's code
        self._pauses_again = False  # the profiler was off when the open sections began

    def __call__(self, func: T) -> T:
        """Mark a function or class for profiling. It is returned unchanged."""
        if session := _session():
            session.mark(func)
        return func

    def enable(self, output_prefix: object = None) -> None:
        """Profile the caller's lines from here on. It also turns the profiler on again after a lone `disable`."""
        self._open(sys._getframe(1))

    def disable(self) -> None:
        """End the section that `enable` began. With none open, turn the profiler off until the next `enable`."""
        self._close(sys._getframe(1))

    enable_by_count = enable
    disable_by_count = disable

    def __enter__(self) -> Marker:
        self._open(sys._getframe(1))
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._close(sys._getframe(1))

    def _open(self, caller: FrameType) -> None:
        if session := _session():
            if not self._sections:
                self._pauses_again = not session.profiler.enable_count
            if not session.profiler.enable_count:
                session.profiler.enable()
            section = session.profiler.watchlist.open_section(caller.f_code, caller.f_lineno)
            self._sections.setdefault(id(caller.f_code), []).append(section)

    def _close(self, caller: FrameType) -> None:
        if not (session := _session()):
            return
        # A section may be begun in one function and ended in another.
        key = id(caller.f_code) if id(caller.f_code) in self._sections else next(reversed(self._sections), None)
        if key is None:
            session.profiler.disable()
            return
        section = self._sections[key].pop()
        if not self._sections[key]:
            del self._sections[key]
            session.profiler.watchlist.close_section(section)
        if self._pauses_again and not self._sections:
            session.profiler.disable()

    def runcall(self, func: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Mark `func`, and call it."""
        if session := _session():
            session.profiler.add_callable(func)
        return func(*args, **kwargs)

    @cached_property
    def _idle_profiler(self) -> Any:
        from line_memprof.api.profiler import LineProfiler

        return LineProfiler()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if session := _session():
            return getattr(session.profiler, name)
        if name in ("print_stats", "dump_stats"):
            return lambda *args, **kwargs: None
        return getattr(self._idle_profiler, name)

    def __reduce__(self) -> str:
        return "profile"


profile = Marker()
