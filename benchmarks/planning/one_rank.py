"""Compares `--world-size N` with a dry run of N real processes: python benchmarks/planning/one_rank.py N [KIND...]"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

KINDS = ("ddp", "fsdp1", "fsdp2", "tensor_parallel", "accelerate", "zero2", "zero3")


def train(kind: str) -> None:
    import torch
    from torch import nn
    from torch.distributed import fsdp
    from torch.distributed.tensor import parallel

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")
    with torch.device("cuda"):
        model = nn.Sequential(
            *[nn.Sequential(nn.Linear(2048, 8192), nn.GELU(), nn.Linear(8192, 2048)) for _ in range(4)]
        )
    backward, dtype = torch.Tensor.backward, torch.float32
    if kind == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
    elif kind == "fsdp1":
        model = fsdp.FullyShardedDataParallel(nn.Sequential(*map(fsdp.FullyShardedDataParallel, model)))
    elif kind == "fsdp2":
        for part in [*model, model]:
            fsdp.fully_shard(part)
    elif kind == "tensor_parallel":
        mesh = torch.distributed.init_device_mesh("cuda", (torch.distributed.get_world_size(),))
        for block in model:
            parallel.parallelize_module(block, mesh, {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()})
    optimizer = torch.optim.AdamW(model.parameters())
    if kind == "accelerate":
        import accelerate

        accelerator = accelerate.Accelerator(mixed_precision="bf16")
        (model, optimizer), backward = accelerator.prepare(model, optimizer), accelerator.backward
    elif kind.startswith("zero"):
        import deepspeed

        config = {
            "train_micro_batch_size_per_gpu": 1,
            "bf16": {"enabled": True},
            "zero_optimization": {"stage": int(kind[-1])},
        }
        model = optimizer = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
        backward, dtype = model.backward, torch.bfloat16
    while True:
        backward(model(torch.randn(4096, 2048, device="cuda", dtype=dtype)).sum())
        optimizer.step()
        optimizer.zero_grad()


def peak(options: list[str], kind: str, saved: str) -> int:
    from line_memprof import load_stats

    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "line_memprof", "--dry-run", "--steps", "3", "-o", "run.memprof", *options]
        done = subprocess.run(
            [*command, os.path.abspath(__file__), "--train", kind], cwd=folder, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(done.stderr)
        return max(one["peak"] or 0 for one in load_stats(Path(folder, saved)).document["devices"].values())


def main() -> None:
    if sys.argv[1:2] == ["--train"]:
        return train(sys.argv[2])
    if not sys.argv[1:]:
        sys.exit(__doc__)
    size = sys.argv[1]
    launcher = ["--gpu-count", size, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", size]
    for kind in sys.argv[2:] or KINDS:
        real, alone = peak(launcher, kind, "run.rank0.memprof"), peak(["--world-size", size], kind, "run.memprof")
        print(f"DRY RUN, {kind:16} {size} processes: {real / 1e6:7.1f} MB; one: {alone / real - 1:+.3%}", flush=True)


if __name__ == "__main__":
    main()
