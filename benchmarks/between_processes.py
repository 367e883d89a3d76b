"""What the command costs, against processes that never load us: python benchmarks/between_processes.py WORK

Run it on a real GPU. Plain and profiled processes are all started first, and then take turns on the same two cores. A
shared host's speed changes within a second, so a turn is short: one token of a decode, or one training step. A round is
16 turns of one process of each kind, which is a whole decode. Each kind has several processes, since those differ too.
"""

from __future__ import annotations

import argparse
import functools
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

WORKS = ("decode", "training", "compiled", "compiled-small")
OPTIONS = {
    "plain": [],
    "every line": ["-m", "line_memprof", "-q"],
    "explain": ["-m", "line_memprof", "-q", "--explain"],
    "history": ["-X", "memory_history"],  # torch's own, with Python's stacks
}
WARM_UPS = 3
TURNS_IN_A_ROUND = 16


def make_work(name: str, begin_turn: Callable[[], None]) -> Callable[[], object]:
    """The work of one round."""
    import compiled_jobs
    import mistral_jobs

    if name == "decode":
        return functools.partial(mistral_jobs.decoding(12, begin_turn), TURNS_IN_A_ROUND)
    job = "gpt" if name == "compiled-small" else "nanogpt"
    step = compiled_jobs.training_step(job, "eager" if name == "training" else "default")
    return lambda: [(begin_turn(), step()) for _ in range(TURNS_IN_A_ROUND)]


def serve_turns(name: str) -> None:
    """Runs a turn for each line that it reads, and prints its time. The first line that it prints means "ready"."""
    import torch
    from timing import reduce_noise

    is_warm, began = False, 0.0

    def begin_turn() -> None:
        nonlocal began
        if is_warm:
            torch.cuda.synchronize()
            print(time.perf_counter() - began, flush=True)
            input()
            began = time.perf_counter()

    if "memory_history" in sys._xoptions:
        torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
    work = make_work(name, begin_turn)
    for _ in range(WARM_UPS):
        work()
    reduce_noise()
    is_warm = True
    while True:
        work()


def compare(name: str, wanted: list[str], copies: int, rounds: int, folder: str) -> list[dict[str, float]]:
    """Each round's seconds, by kind."""
    command, pipes = [os.path.abspath(__file__), name, "--serve"], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = {
        kind: [
            subprocess.Popen([sys.executable, *OPTIONS[kind], *command], cwd=folder, text=True, bufsize=1, **pipes)
            for _ in range(copies)
        ]
        for kind in wanted
    }
    everyone = [process for some in processes.values() for process in some]
    try:
        if not all([process.stdout.readline() for process in everyone]):
            sys.exit("A process failed as it started.")
        shuffler, results = random.Random(0), []
        for number in range(rounds):
            results.append(dict.fromkeys(wanted, 0.0))
            for _ in range(TURNS_IN_A_ROUND):
                for kind in shuffler.sample(wanted, len(wanted)):
                    process = processes[kind][number % copies]
                    print(file=process.stdin)
                    results[-1][kind] += float(process.stdout.readline())
        return results
    finally:
        for process in everyone:
            process.kill()
            process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", choices=WORKS)
    parser.add_argument("--copies", type=int, default=4, help="processes of each kind")
    parser.add_argument("--rounds", type=int, default=48)
    parser.add_argument("--no-explain", action="store_true", help="so that more of the others fit on the card")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve_turns(arguments.work)
    from line_memprof import dry_run

    wanted = [kind for kind in OPTIONS if kind in ("plain", "every line") or not arguments.no_explain]
    with tempfile.TemporaryDirectory() as folder:
        rounds = compare(arguments.work, wanted, arguments.copies, arguments.rounds, folder)
    print(f"{'DRY RUN, so these are not the times of a GPU: ' * dry_run.is_active()}{arguments.work}")
    print(f"{'plain':>12}: {1e3 * statistics.median(one['plain'] for one in rounds):.1f} ms a round")
    for kind in wanted[1:]:
        low, middle, high = statistics.quantiles(one[kind] / one["plain"] for one in rounds)
        print(f"{kind:>12}: {middle:.3f}x (the rounds' quartiles are {low:.3f} and {high:.3f})")


if __name__ == "__main__":
    main()
