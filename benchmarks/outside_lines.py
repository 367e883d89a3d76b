"""Memory outside the allocator, on a real GPU that has no other user.

python benchmarks/outside_lines.py share  how much of what nvidia-smi shows is on lines. It needs CuPy
python benchmarks/outside_lines.py cost   what looking for it adds to a decode under `explain`
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from line_memprof import LineProfiler, load_stats
from line_memprof.tracing import _tracer
from line_memprof.tracing.watchlist import Region

MIB = 2**20
OPENING = "import cupy, subprocess, torch, torch.distributed as dist"
STEPS = [
    "x = torch.randn(64, 3, 224, 224, device='cuda')",
    "model = torch.nn.Sequential(torch.nn.Conv2d(3, 64, 7, 4), torch.nn.Flatten(), torch.nn.LazyLinear(512)).cuda()",
    "loss = model(x).square().mean()",
    "loss.backward()",
    "dist.init_process_group('nccl', store=dist.HashStore(), rank=0, world_size=1)",
    "dist.all_reduce(x)",
    "samples = cupy.zeros(2**27, dtype='float32')",
    "spectrum = cupy.fft.fft(samples[: 2**24])",
    "small = [cupy.empty(2**21, dtype='uint8') for _ in range(50)]",
    "del spectrum; cupy.get_default_memory_pool().free_all_blocks()",
    "torch.optim.AdamW(model.parameters()).step()",
    "streams = [torch.cuda.Stream() for _ in range(4)]",
]
ASK = "subprocess.run(['nvidia-smi', '--query-gpu=memory.used', '--format=csv,noheader,nounits', '--id=0'])"


def run(folder: Path, lines: list[str], *options: str) -> list[int]:
    """The MiB that nvidia-smi showed each time that it was asked."""
    (folder / "job.py").write_text("\n".join([OPENING, *lines, "dist.destroy_process_group()"]))
    command = [sys.executable, *options, "job.py"]
    output = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [json.loads(line) for line in output.splitlines() if line.isdigit()]


def share(folder: Path) -> None:
    """The job asks nvidia-smi after each step, which gives each line a true figure. Then it runs again, for ours."""
    levels = run(folder, [ASK, *(line for step in STEPS for line in (step, ASK))])
    before, after = run(folder, [ASK, *STEPS, ASK], "-m", "line_memprof", "-q", "--explain")
    lines = load_stats(folder / "job.py.memprof").to_dict()["lines"]
    figures = {line["source"]: line["memory"].get("cuda:0", {}) for line in lines if line["function"] == "<module>"}
    on_lines = misplaced = 0.0
    print("nvidia-smi  reserved   outside  (MiB)")
    for step, earlier, later in zip(STEPS, levels, levels[1:], strict=False):
        reserved, outside = (figures[step].get(name, 0) / MIB for name in ("reserved", "outside"))
        on_lines += reserved + outside
        misplaced += abs(reserved + outside - (later - earlier))
        print(f"{later - earlier:10}{reserved:10.0f}{outside:10.0f}  {step}")
    shown = after - before
    print(f"nvidia-smi shows {shown} MiB, and {on_lines / shown:.1%} of that is on lines (at least 95%).")
    print(f"The lines' errors add up to {misplaced:.0f} MiB.")


def cost(pairs: int = 50) -> None:
    """Processes differ by more than this, so tokens take turns in one. Two decodes time each token both ways."""
    import mistral_jobs
    import torch
    from timing import reduce_noise

    seconds, is_looking, began = {True: 0.0, False: 0.0}, True, 0.0

    def switch() -> None:
        nonlocal is_looking, began
        torch.cuda.synchronize()
        seconds[is_looking] += time.perf_counter() - began
        _tracer.watch_outside(is_looking := not is_looking)
        began = time.perf_counter()

    decode, profiler, added = mistral_jobs.decoding(12, switch), LineProfiler(explain=True), []
    profiler.watchlist.add_region(Region())
    with profiler:
        for number in range(-2, pairs):  # the first two warm up
            seconds.update({True: 0.0, False: 0.0})
            for _ in range(2):
                decode()
                switch()  # a 17th, so that the next decode begins the other way
            if number < 0:
                reduce_noise()
            else:
                added.append(seconds[True] / seconds[False] - 1)
    low, middle, high = statistics.quantiles(added)
    print(f"It adds {middle:.4f}x (at most 0.01). The quartiles of {pairs} pairs are {low:.4f} and {high:.4f}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"share": lambda: share(Path(scratch)), "cost": cost}[sys.argv[1]]()
