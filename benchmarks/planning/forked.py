"""Runs a script as a new process would on the GPU, without paying for the imports each time."""

from __future__ import annotations

import gc
import multiprocessing
import os
import runpy
import sys
from multiprocessing.connection import Connection
from typing import Any


def _run(command: list[str], folder: str, capacity: int | None, results: Connection) -> None:
    import torch

    os.chdir(folder)
    sys.argv, sys.path[0] = command, folder
    if capacity:  # it waits for CUDA to start, since the script may still set the allocator's options
        torch.cuda._lazy_call(lambda: _limit_to(capacity))
    try:
        names = runpy.run_path(command[0], run_name="__main__")
    except torch.OutOfMemoryError:
        return results.send(None)
    results.send({"peak": torch.cuda.max_memory_allocated(), "losses": names.get("losses")})


def _limit_to(capacity: int) -> None:
    import torch

    torch._C._cuda_setMemoryFraction(capacity / torch._C._cudart.cudaMemGetInfo(0)[1], 0)


def run(command: list[str], folder: str = ".", capacity: int | None = None) -> dict[str, Any] | None:
    """Its peak and its variable `losses`, or None if it ran out of memory. This process must not have started CUDA."""
    gc.freeze()
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_run, args=(command, folder, capacity, sender))
    process.start()
    sender.close()
    result = receiver.recv()
    process.join()
    return result
