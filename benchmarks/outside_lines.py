"""How much of what nvidia-smi shows is on lines: python benchmarks/outside_lines.py

It needs a real GPU, CuPy, and a card with no other user. The job asks nvidia-smi after each step, which gives each line
a true figure. It runs again under `--explain`, without asking, to give ours.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from line_memprof import load_stats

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


def main(folder: Path) -> None:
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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
