"""`@profile`, which can stay in the code."""

from __future__ import annotations

import os
from typing import TypeVar

from line_memprof.boot import RUN_VARIABLE

T = TypeVar("T")


def profile(func: T) -> T:
    """Mark a function or class for profiling under `memprof`, or with LINE_MEMPROF=1. It is returned unchanged."""
    requested = os.environ.get("LINE_MEMPROF", "").strip().lower() not in ("", "0", "false", "no", "off")
    if requested or RUN_VARIABLE in os.environ:
        from line_memprof.session.session import Session

        (Session.current or Session.from_environment()).mark(func)
    return func
