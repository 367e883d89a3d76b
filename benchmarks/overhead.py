"""What profiling costs, beside other profilers. Run it on a real GPU: python benchmarks/overhead.py [WORK...]

Each round runs every method once, in a shuffled order. A ratio is the median, over rounds, of a method's time
over the plain time of the same round. torch cannot detach a tracker, so the plain runs still pay for our idle one:
that cost is measured first, before and after attaching, and taken off their time.
"""

from __future__ import annotations

import argparse
import inspect
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import methods
import torch
from methods import Method
from mistral_jobs import decoding, mistral_model
from timing import PLAIN, interleave, reduce_noise
from transformers.models.mistral import modeling_mistral as mistral

from line_memprof import dry_run

PEER_ROUNDS = 3
PAIRS = 20_000
LAYERS = 400


def allocate_and_free() -> None:
    allocate, free = torch._C._cuda_cudaCachingAllocator_raw_alloc, torch._C._cuda_cudaCachingAllocator_raw_delete
    for _ in range(PAIRS):
        free(allocate(4096, 0))


def thousand_lines() -> None:
    for _ in range(250):
        first = 1
        second = first
        first = second


def measure_events(rounds: int) -> float:
    """Gives the idle tracker's seconds per allocation."""
    untouched = min(interleave(allocate_and_free, PLAIN, rounds)["plain"]) / PAIRS
    times = interleave(allocate_and_free, PLAIN | {"on": methods.ours([interleave])}, rounds)
    idle, added = (min(times[name]) / PAIRS - untouched for name in ("plain", "on"))
    print(f"\none allocate-and-free: {added * 1e9:.0f} ns added, {idle * 1e9:.0f} ns while off (fastest of {rounds})")

    def lines() -> None:
        for _ in range(200):
            thousand_lines()

    peer = {name: one for name, one in methods.peers([thousand_lines]).items() if name == "line_profiler"}
    times = interleave(lines, PLAIN | {"line_memprof": methods.ours([thousand_lines])} | peer, rounds)
    cost = {name: (min(one) - min(times["plain"])) / 200_000 for name, one in times.items() if name != "plain"}
    ratio = f", a ratio of {cost['line_memprof'] / cost['line_profiler']:.3f}" if peer else ""
    print("one line event: " + ", ".join(f"{name} {one * 1e9:.0f} ns" for name, one in cost.items()) + ratio)

    model = torch.nn.Sequential(*(torch.nn.Identity() for _ in range(LAYERS)))

    def calls() -> None:
        for _ in range(50):
            model(None)

    times = interleave(calls, PLAIN | {"on": methods.ours([interleave])}, rounds, calls)
    print(f"one module call: {(min(times['on']) - min(times['plain'])) / (50 * LAYERS) * 1e9:.0f} ns added")
    return max(idle, 0)


def compare(
    title: str,
    work: Callable[[], Any],
    groups: list[tuple[dict[str, Method], int]],
    idle: float,
    settle: Callable[[], Any],
) -> None:
    work()
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    work()
    idle *= torch.cuda.memory_stats()["allocation.all.allocated"] - before
    print(f"\n{title} (the idle tracker: {idle * 1e3:.2f} ms)")
    for contenders, rounds in groups:
        times = interleave(work, PLAIN | contenders, rounds, settle)
        plain = times.pop("plain")
        print(f"  {'plain':<28}{statistics.median(plain) * 1e3:.1f} ms, {rounds} rounds")
        for name, own in times.items():
            low, middle, high = statistics.quantiles(
                (one / (base - idle) for one, base in zip(own, plain, strict=True)), method="inclusive"
            )
            print(f"  {name:<28}{middle:.3f}x  (quartiles {low:.3f} to {high:.3f})", flush=True)


def measure_training(rounds: int, idle: float) -> None:
    model = mistral_model(4, "sdpa").train()
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randint(3, 32000, (4, 1024), device="cuda")

    def step() -> None:
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    contenders = {"every line": methods.ours([]), "every line, explain": methods.ours([], explain=True)}
    compare("training step: 4 Mistral layers, 4 x 1,024 tokens, AdamW", step, [(contenders, rounds)], idle, step)


def measure_decoding(rounds: int, idle: float, with_peers: bool) -> None:
    decode = decoding()
    classes = (mistral.MistralAttention, mistral.MistralMLP, mistral.MistralRMSNorm, mistral.MistralDecoderLayer)
    six = [*(inspect.unwrap(one.forward) for one in classes), mistral.eager_attention_forward, mistral.repeat_kv]

    contenders = {
        "six functions": methods.ours(six),
        "every line": methods.ours([]),
        "every line, explain": methods.ours([], explain=True),
    }
    if hasattr(sys, "monitoring"):
        contenders["six, empty callbacks"] = lambda: methods.empty_callbacks(six)
    # Peers come last and apart: some of them slow the process for good.
    groups = [
        (contenders, rounds),
        *(({name: one}, PEER_ROUNDS) for name, one in methods.peers(six).items() if with_peers),
    ]
    compare("Mistral-7B: 694 prompt and 16 new tokens, eager attention", decode, groups, idle, lambda: decode(2))


def measure_start_up(rounds: int) -> None:
    program = ["-c", "import torch; from transformers import MistralForCausalLM"]
    commands = {"plain": program, "memprof": ["-m", "line_memprof", *program]}
    times: dict[str, list[float]] = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(rounds):
            for name, command in commands.items():
                start = time.perf_counter()
                subprocess.run([sys.executable, *command], cwd=folder, check=True, capture_output=True)
                times[name].append(time.perf_counter() - start)
    plain, profiled = map(statistics.median, times.values())
    print(f"\nstart-up, importing torch and Mistral: {profiled / plain:.3f}x of {plain:.2f} s (medians of {rounds})")


def main() -> None:
    works = ["start-up", "train", "decode", "peers"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"events, {', '.join(works)}; all by default")
    parser.add_argument("--rounds", type=int, default=30)
    arguments = parser.parse_args()
    chosen = arguments.works or works
    if unknown := set(chosen) - {"events", *works}:
        parser.error(f"unknown work: {', '.join(unknown)}")

    kind = "DRY RUN, so these are not a GPU's times: pretend " * dry_run.is_active()
    print(f"{kind}{torch.cuda.get_device_name()}, torch {torch.__version__}, Python {platform.python_version()}")
    idle = measure_events(arguments.rounds)
    if "start-up" in chosen:
        measure_start_up(5)
    reduce_noise()
    if "train" in chosen:
        measure_training(arguments.rounds, idle)
    if "decode" in chosen or "peers" in chosen:
        measure_decoding(arguments.rounds, idle, "peers" in chosen)


if __name__ == "__main__":
    main()
