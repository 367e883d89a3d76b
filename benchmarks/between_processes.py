"""What the command costs, against processes that never load us: python benchmarks/between_processes.py WORK

Run it on a real GPU. Plain and profiled processes are all started first, and then take turns on the same two cores, so
that a slow spell of the machine falls on all alike. Processes differ more than turns do, so each kind has several.
"""

from __future__ import annotations

import argparse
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
}
WARM_UPS = 3
SECONDS_IN_A_TURN = 0.15  # or one round, if that takes longer


def make_work(name: str) -> Callable[[], object]:
    import compiled_jobs
    import mistral_jobs

    if name == "decode":
        return mistral_jobs.decoding(layers=12)
    job = "gpt" if name == "compiled-small" else "nanogpt"
    return compiled_jobs.training_step(job, "eager" if name == "training" else "default")


def serve_turns(name: str) -> None:
    """Prints a round's median time for each line that it reads."""
    import torch
    from timing import reduce_noise

    work = make_work(name)
    for _ in range(WARM_UPS):
        work()
    torch.cuda.synchronize()
    reduce_noise()
    print("ready", flush=True)
    for _ in sys.stdin:
        seconds: list[float] = []
        while sum(seconds) < SECONDS_IN_A_TURN:
            start = time.perf_counter()
            work()
            torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)
        print(statistics.median(seconds), flush=True)


def compare(name: str, wanted: list[str], copies: int, turns: int, folder: str) -> dict[str, list[float]]:
    """The median time of each process, by its kind."""
    command, pipes = [os.path.abspath(__file__), name, "--serve"], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    kinds = {
        subprocess.Popen([sys.executable, *OPTIONS[kind], *command], cwd=folder, text=True, bufsize=1, **pipes): kind
        for _ in range(copies)
        for kind in wanted
    }
    if any(process.stdout.readline() != "ready\n" for process in kinds):
        sys.exit("A process failed as it started.")
    seconds: dict[subprocess.Popen[str], list[float]] = {process: [] for process in kinds}
    shuffler = random.Random(0)
    for _ in range(turns):
        for process in shuffler.sample(list(kinds), len(kinds)):
            print(file=process.stdin)
            seconds[process].append(float(process.stdout.readline()))
    for process in kinds:
        process.kill()
        process.wait()
    return {kind: [statistics.median(seconds[one]) for one in kinds if kinds[one] == kind] for kind in wanted}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", choices=WORKS)
    parser.add_argument("--copies", type=int, default=3, help="processes of each kind")
    parser.add_argument("--turns", type=int, default=12, help="of each process")
    parser.add_argument("--no-explain", action="store_true", help="so that more of the others fit on the card")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve_turns(arguments.work)
    from line_memprof import dry_run

    wanted = [kind for kind in OPTIONS if kind != "explain" or not arguments.no_explain]
    with tempfile.TemporaryDirectory() as folder:
        times = compare(arguments.work, wanted, arguments.copies, arguments.turns, folder)
    print(f"{'DRY RUN, so these are not the times of a GPU: ' * dry_run.is_active()}{arguments.work}")
    for kind, seconds in times.items():
        ratio = statistics.mean(seconds) / statistics.mean(times["plain"])
        print(f"{kind:>12}: {ratio:.3f}x ({', '.join(f'{one * 1e3:.2f}' for one in seconds)} ms)")


if __name__ == "__main__":
    main()
