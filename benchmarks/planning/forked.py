"""Runs a script as a new process would on the GPU, without paying for the imports each time."""

from __future__ import annotations

import gc
import importlib
import itertools
import multiprocessing
import os
import runpy
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest import mock

_LIBRARIES = ("torch._dynamo", "transformers.modeling_utils", "transformers.trainer", "peft", "lightning")
_OUTSIDE_ALLOCATOR = 767 * 2**20  # after a training step, as in benchmarks/README.md
_WITH_NCCL = 564 * 2**20


def import_libraries() -> None:
    """CUDA must not start before a fork, and bitsandbytes would start it by asking about the card as it loads."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    with mock.patch("torch.cuda.get_device_capability", lambda *_: (9, 0)):
        for name in _LIBRARIES:
            importlib.import_module(name)
    assert not sys.modules["torch"].cuda.is_initialized()
    gc.freeze()


def _run(command: list[str], folder: str, capacity: int | None, results: Connection) -> None:
    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    os.chdir(folder)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    source = Path(command[0]).read_text()
    if "expandable_segments:True" in source:  # torch is loaded already, and has read its variable
        torch.cuda.memory._set_allocator_settings("expandable_segments:True")
    if capacity:
        room = capacity - _OUTSIDE_ALLOCATOR - _WITH_NCCL * ("nccl" in source)
        torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    sys.argv, step_ends = command, []

    def note_step(*_: object) -> None:
        torch.cuda.synchronize()
        step_ends.append(time.perf_counter())

    if torch.cuda.is_available():
        register_optimizer_step_post_hook(note_step)
    try:
        names = runpy.run_path(command[0], run_name="__main__")
    except torch.OutOfMemoryError:
        return results.send(None)
    step = min((end - start for start, end in itertools.pairwise(step_ends)), default=None)
    results.send(
        {"peak": torch.cuda.max_memory_allocated(), "result": names.get("result", names.get("losses")), "step": step}
    )


def call(function: Callable[..., None], *arguments: Any, **options: Any) -> None:
    """For work that may start CUDA."""
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments, kwargs=options)
    process.start()
    process.join()
    assert process.exitcode == 0


def run(command: list[str], folder: str = ".", capacity: int | None = None) -> dict[str, Any] | None:
    """Its peak, result and quickest step, or None if it ran out of memory. `capacity` is that of a smaller card."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_run, args=(command, folder, capacity, sender))
    process.start()
    sender.close()
    try:
        return receiver.recv()
    finally:
        process.join()
