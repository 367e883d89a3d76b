"""A program that checks the native parts on one allocation. With --pretend it does so on the pretend GPU."""

from __future__ import annotations

import os
import sys

from line_memprof import LineProfiler, dry_run
from line_memprof.dry_run import launch

_BYTES = 3 * 2**20 + 512  # large enough that its size has to be read from the allocator's totals


def check() -> str:
    import torch

    if not torch.cuda.is_available() and not dry_run.is_active():
        return "no GPU"

    def allocate() -> object:
        return torch.empty(_BYTES, dtype=torch.uint8, device="cuda")

    with LineProfiler(allocate, explain=True) as profiler:
        block = allocate()
    profile = profiler.get_stats()
    seen = [net for lines in profile.timings.values() for _, _, net in lines if net]
    shapes = [tensor["shape"] for line in profile.document["lines"] for tensor in line.get("tensors", ())]
    if (seen, shapes, torch.cuda.memory_allocated()) != ([_BYTES], [[_BYTES]], _BYTES):
        sys.exit(
            " ".join(profile.warnings) or f"measured {seen} bytes, but torch counts {torch.cuda.memory_allocated()}"
        )
    del block
    if torch.arange(4, device="cuda").sum().item() != 6:
        sys.exit("a small sum came out wrong")
    return " ".join(
        ["exact on", "a pretend" if dry_run.is_active() else "the", torch.cuda.get_device_name(), *profile.warnings]
    )


if __name__ == "__main__":
    for name in "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF":  # they can change a block's size
        os.environ.pop(name, None)
    if sys.argv[1:] == ["--pretend"]:
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:-1]], launch.environment())
    print(check())
