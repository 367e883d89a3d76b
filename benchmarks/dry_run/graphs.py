"""What the driver takes for captured CUDA graphs, in MiB. csrc/dry_run/graphs.cpp is modelled on it.

python benchmarks/dry_run/graphs.py              # on a GPU that nothing else is using
memprof --dry-run benchmarks/dry_run/graphs.py
"""

import multiprocessing
from collections.abc import Callable

import torch

SHAPES = [(1, 1), (1, 1000), (1, 10000), (50, 400), (200, 1), (2000, 1), (200, 10), (2000, 10), (200, 100)]


def outside() -> float:
    torch.cuda.synchronize()
    free, capacity = torch.cuda.mem_get_info()
    return (capacity - free - torch.cuda.memory_reserved()) / 2**20


def kernel_of(kind: str) -> Callable[[], object]:
    x, y = torch.ones(2, 512, 512, device="cuda", dtype=torch.bfloat16)
    return (lambda: torch.mm(x, x, out=y)) if kind == "products" else (lambda: y.add_(1))


def measure(kind: str, count: int, kernels: int) -> None:
    launch = kernel_of(kind)
    with torch.cuda.stream(torch.cuda.Stream()):
        launch()
        before, graphs = outside(), [torch.cuda.CUDAGraph() for _ in range(count)]
        for graph in graphs:
            graph.capture_begin()
            for _ in range(kernels):
                launch()
            graph.capture_end()
        captured = outside() - before
        for graph in graphs:
            graph.replay()
        replayed = outside() - before
        for graph in graphs:
            graph.reset()
        print(f"{count:5} graphs of {kernels:5} {kind:9}: {captured:4.0f} captured, {replayed:4.0f} replayed, ", end="")
        print(f"{outside() - before:4.0f} destroyed", flush=True)


if __name__ == "__main__":
    for kind in "sums", "products":
        for shape in SHAPES:
            process = multiprocessing.get_context("fork").Process(target=measure, args=(kind, *shape))
            process.start()
            process.join()
