"""The profilers that the overhead benchmark compares. Each makes a context manager from the functions to profile."""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch

from line_memprof import LineProfiler
from line_memprof.tracing.watchlist import Region

Functions = Sequence[Callable[..., Any]]
Method = Callable[[], AbstractContextManager[Any]]


def ours(functions: Functions, *, explain: bool = False) -> Method:
    """With no functions, every line: what the command does by default."""

    @contextlib.contextmanager
    def running() -> Iterator[None]:
        profiler = LineProfiler(*functions, explain=explain)
        if not functions:
            profiler.watchlist.add_region(Region())
        profiler.enable()
        yield
        profiler.disable()
        # A profiler that is off still follows its blocks, which would slow the plain runs.
        del profiler
        gc.collect()

    return running


@contextlib.contextmanager
def empty_callbacks(functions: Functions) -> Iterator[None]:
    """The floor for any line profiler on Python 3.12+: the events arrive in a C function that does nothing."""
    monitoring, tool = sys.monitoring, 5
    events = monitoring.events
    monitoring.use_tool_id(tool, "floor")
    for event in (events.PY_START, events.LINE):
        monitoring.register_callback(tool, event, operator.is_)
    for function in functions:
        monitoring.set_local_events(tool, function.__code__, events.PY_START | events.LINE)
    yield
    for function in functions:
        monitoring.set_local_events(tool, function.__code__, 0)
    monitoring.free_tool_id(tool)


@contextlib.contextmanager
def memory_history() -> Iterator[None]:
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
    yield
    torch.cuda.memory._record_memory_history(enabled=None)


def peers(functions: Functions) -> dict[str, Method]:
    methods: dict[str, Method] = {"_record_memory_history": memory_history}
    for package in ("line_profiler", "pytorch_memlab"):
        if importlib.util.find_spec(package):
            methods[package] = lambda package=package: importlib.import_module(package).LineProfiler(*functions)
        else:
            print(f"{package} is not installed, so it is left out.")
    methods["torch.profiler"] = lambda: torch.profiler.profile(profile_memory=True, with_stack=True)
    return methods
