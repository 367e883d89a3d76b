"""Made the snapshots in this folder: memprof --dry-run --keep . -lo /dev/null job.py NAME && gzip -n *.pickle"""

import contextlib
import pickle
import sys

import torch


def save(kind):
    """With torch's own counters, which a reader ignores, and with no path of the machine that made it."""
    snapshot = torch.cuda.memory._snapshot()
    snapshot["counters"] = {"peak": torch.cuda.max_memory_allocated(), "end": torch.cuda.memory_allocated()}
    snapshot["counters"]["peak_reserved"] = torch.cuda.max_memory_reserved()
    blocks = [block for segment in snapshot["segments"] for block in segment["blocks"]]
    for item in [*blocks, *snapshot["segments"], *snapshot["device_traces"][0]]:
        for frame in item.get("frames", ()):
            _, is_installed, rest = frame["filename"].rpartition("/site-packages/")
            frame["filename"] = f"/env/site-packages/{rest}" if is_installed else "/project/job.py"
    with open(f"{sys.argv[1]}-{kind}.pickle", "wb") as file:
        pickle.dump(snapshot, file)


def make(size):
    block = torch.empty(size, dtype=torch.uint8, device="cuda")  # MAKE
    return block


class Model:
    def forward(self, sizes):
        scratch = [make(size) for size in sizes]
        return make(len(scratch) * 1000)  # RESULT


torch.cuda.memory._record_memory_history(stacks="python")
weights = torch.nn.Linear(1024, 1024, bias=False, device="cuda")  # WEIGHTS
kept = Model().forward([700, 11_000_000, 19_500_000, 3_000_000])  # FORWARD
with contextlib.suppress(torch.OutOfMemoryError):
    make(2**42)  # FAILS
save("history")
torch.cuda.memory._record_memory_history(enabled=None)
save("none")
