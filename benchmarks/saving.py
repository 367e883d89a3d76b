"""What a save costs the job. With no GPU, put `python -m line_memprof.dry_run.launch` in place of `python`.

python benchmarks/saving.py pause        a transformers job's longest pause and slowest step, with and without -i
python benchmarks/saving.py exit [COUNT] the time and host memory that saving COUNT functions takes at exit
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from pathlib import Path

SECONDS = 20

# It trains, and then generates, where the host sets the pace and any pause shows.
TRANSFORMERS_JOB = f"""
import statistics, time, torch, transformers
torch.set_num_threads(1)
config = transformers.LlamaConfig(hidden_size=512, intermediate_size=1024, num_hidden_layers=12, num_attention_heads=8)
with torch.device("cuda"):
    model, tokens = transformers.LlamaForCausalLM(config), torch.zeros(4, 256, dtype=torch.long)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for _ in range(5):
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
beats, passes = [], []
for module in model.modules():
    module.register_forward_pre_hook(lambda *_: beats.append(time.perf_counter()))
model.register_forward_pre_hook(lambda *_: passes.append(time.perf_counter()))
end = time.perf_counter() + {SECONDS}
while time.perf_counter() < end:
    model.generate(tokens[:1, :8], max_new_tokens=16, min_new_tokens=16, pad_token_id=1)
pauses, lengths = ([1000 * (late - early) for early, late in zip(one, one[1:])] for one in (beats, passes))
print(
    f"longest pause {{max(pauses):.0f}} ms; a forward pass takes {{statistics.mean(lengths):.1f}} ms on average",
    f"and {{max(lengths):.0f}} at most",
)
"""

MANY_FUNCTIONS = """
import importlib, resource, time, torch
kept = []
for number in range({files}):
    module = importlib.import_module(f"part{{number}}")
    for index in range({per_file}):
        kept.append(getattr(module, f"make{{index}}")())
print(time.time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, flush=True)
"""


def memprof(folder: Path, *arguments: str) -> str:
    command = [sys.executable, "-m", "line_memprof", "-q", *arguments]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def pause(folder: Path) -> None:
    (folder / "train.py").write_text(TRANSFORMERS_JOB)
    print("no saves:", memprof(folder, "train.py"))
    print("-i 2:    ", memprof(folder, "-i", "2", "train.py"))


def at_exit(folder: Path, count: int = 100_000) -> None:
    import resource

    per_file = 500
    function = "def make{}():\n    return torch.empty(16, device='cuda')\n\n"
    for number in range(count // per_file):
        (folder / f"part{number}.py").write_text("import torch\n\n" + "".join(map(function.format, range(per_file))))
    (folder / "many.py").write_text(MANY_FUNCTIONS.format(files=count // per_file, per_file=per_file))
    plain = subprocess.run([sys.executable, "many.py"], cwd=folder, check=True, stdout=subprocess.PIPE, text=True)
    print(f"With no profiler, Python takes {time.time() - float(plain.stdout.split()[0]):.1f} s to exit.")
    ended, resident = map(float, memprof(folder, "many.py").split())
    seconds = time.time() - ended
    added = 1024 * (resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss - resident)
    size = (folder / "many.py.memprof").stat().st_size
    print(f"{count:,} functions: {seconds:.1f} s and {added / 1e6:.0f} MB at exit, for a file of {size / 1e6:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"pause": pause, "exit": at_exit}[sys.argv[1]](Path(scratch), *map(int, sys.argv[2:]))
