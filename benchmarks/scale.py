"""Time per event and the profiler's own memory, at the usual size and at ten times that: python benchmarks/scale.py

Each case runs in a process of its own. Time is what the profiler adds; memory is the rise in the C heap.
"""

from __future__ import annotations

import contextlib
import ctypes
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

Work = tuple[Callable[[], Any], int]  # and how many events it makes


def line_events(count: int) -> Work:
    def spin() -> None:
        for _ in range(count // 2):
            pass

    return spin, count


def live_blocks(count: int) -> Work:
    allocate, free = raw_allocator()
    kept = [0] * count

    def fill_and_empty() -> None:
        for index in range(count):
            kept[index] = allocate(512, 0)
        for address in kept:
            free(address)

    return fill_and_empty, count


def distinct_lines(count: int) -> Work:
    allocate, free = raw_allocator()
    namespace = {"allocate": allocate, "free": free}
    functions = count // 100
    # Many functions, since Python itself slows down on one very long one.
    source = "def run():\n" + "".join(
        f"    def part{index}():\n" + "        free(allocate(512, 0))\n" * 100 for index in range(functions)
    )
    source += f"    for _ in range({10**6 // count}):\n" + "".join(
        f"        part{index}()\n" for index in range(functions)
    )
    exec(compile(source, "<generated>", "exec"), namespace)
    return namespace["run"], 10**6


def stack_depth(depth: int) -> Work:
    allocate, free = raw_allocator()

    def descend(remaining: int = depth) -> None:
        if remaining:
            return descend(remaining - 1)
        for _ in range(10**6):
            free(allocate(512, 0))

    return descend, 10**6


CASES = {
    "line_events": (line_events, 10**7, "line event"),
    "live_blocks": (live_blocks, 10**5, "allocate-and-free"),
    "distinct_lines": (distinct_lines, 10**4, "line with an allocate-and-free"),
    "stack_depth": (stack_depth, 90, "line with an allocate-and-free"),
}


def raw_allocator() -> tuple[Callable[[int, int], int], Callable[[int], None]]:
    import torch

    return torch._C._cuda_cudaCachingAllocator_raw_alloc, torch._C._cuda_cudaCachingAllocator_raw_delete


class HeapTotals(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in ("a", "b", "c", "d", "mapped", "e", "f", "in_use", "g", "h"))


def heap_bytes() -> int:
    """From glibc's mallinfo2. Resident memory would hide whatever reuses freed pages."""
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = HeapTotals
    totals = mallinfo2()
    return totals.mapped + totals.in_use


def measure(name: str, size: int) -> None:
    import torch

    from line_memprof import LineProfiler

    def fastest(context: Any) -> float:
        times = []
        for _ in range(3):
            start = time.process_time()
            with context:
                work()
            times.append(time.process_time() - start)
        return min(times)

    torch.zeros(1, device="cuda")
    make, _, event = CASES[name]
    work, events = make(size)
    plain = fastest(contextlib.nullcontext())
    before = heap_bytes()
    added = fastest(profiler := LineProfiler(work)) - plain
    memory = heap_bytes() - before
    del profiler
    print(f"{name:<15}{size:>12,}{added / events * 1e9:>7.0f} ns per {event:<31}{memory / 1e6:>7.1f} MB", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        for case, (_, usual, _) in CASES.items():
            for factor in (1, 10):
                subprocess.run([sys.executable, __file__, case, str(usual * factor)], check=True)
