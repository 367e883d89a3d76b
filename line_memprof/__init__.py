"""Exact CUDA memory per source line, for PyTorch.

PYTEST_DONT_REWRITE, since `memprof -m pytest` imports this before pytest can.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from line_memprof.data.file import load_stats
    from line_memprof.data.profile import Profile
    from line_memprof.errors import MemprofError
    from line_memprof.session.decorator import profile
    from line_memprof.tracing.profiler import LineProfiler

__version__ = "0.1.0"
__all__ = ["LineProfiler", "MemprofError", "Profile", "load_stats", "profile"]

# Imported on first use, so that reading a profile loads no native code.
_HOMES = {
    "LineProfiler": "tracing.profiler",
    "MemprofError": "errors",
    "Profile": "data.profile",
    "load_stats": "data.file",
    "load_ipython_extension": "magic",
    "profile": "session.decorator",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
