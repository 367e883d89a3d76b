"""The profilers that the overhead benchmark compares. Each makes a context manager from the functions to profile."""

from __future__ import annotations

import contextlib
import importlib.util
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
    profiler = LineProfiler(*functions, explain=explain)
    if not functions:
        profiler.watchlist.add_region(Region())

    @contextlib.contextmanager
    def running() -> Iterator[None]:
        profiler.enable()
        yield
        profiler.disable()

    return running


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
