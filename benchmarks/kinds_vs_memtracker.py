"""Our split of a transformer's training peak, beside torch's MemTracker: python benchmarks/kinds_vs_memtracker.py"""

from __future__ import annotations

import gc
from typing import Any

import torch
import transformers
from torch.distributed._tools.mem_tracker import MemTracker

from line_memprof import LineProfiler, dry_run

THEIRS = {
    "parameter": ("PARAM",),
    "gradient": ("GRAD",),
    "optimizer": ("OPT",),
    "activation": ("ACT",),
    "temporary": ("TEMP",),
    "other": ("OTH", "BUFFER"),
}


def main() -> None:
    sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16, "num_hidden_layers": 8}
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(transformers.LlamaConfig(use_cache=False, **sizes))
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.ones(4, 1024, dtype=torch.long, device="cuda")

    def step() -> None:
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    step()
    with LineProfiler(explain=True) as profiler:
        step()
    device = profiler.get_stats().to_dict()["devices"]["cuda:0"]
    gc.collect()
    tracker = MemTracker()
    tracker.track_external(model, optimizer, tokens)
    with tracker:
        step()
    snapshot: Any = tracker.get_tracker_snapshot("peak")[tokens.device]
    theirs = {getattr(kind, "name", kind): size for kind, size in snapshot.items()}

    print(f"{'DRY RUN: pretend ' * dry_run.is_active()}{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print(f"{'MB':<12}{'line_memprof':>14}{'MemTracker':>14}")
    for kind, names in THEIRS.items():
        print(
            f"{kind:<12}{device['at_peak_kinds'][kind] / 1e6:>14.1f}{sum(theirs[name] for name in names) / 1e6:>14.1f}"
        )
    print(f"{'peak':<12}{device['peak'] / 1e6:>14.1f}{theirs['Total'] / 1e6:>14.1f}")


if __name__ == "__main__":
    main()
