"""A seeded mix of everything that happens to a profiler, checked to the byte against torch's counters.

python tests/stress.py SECONDS [SEED]
"""

import faulthandler
import gc
import os
import random
import signal
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import torch
from support import as_dict, assert_invariants
from torch.utils.checkpoint import checkpoint

from line_memprof import LineProfiler

PATIENCE = 100  # seconds. A round that takes longer has hung, and ends with every thread's stack
DEVICES = [torch.device("cuda", index) for index in range(min(torch.cuda.device_count(), 2))]
STREAMS = {device: [torch.cuda.Stream(device) for _ in range(2)] for device in DEVICES}


class Scratch(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return torch.cat([gradient, gradient])[: len(gradient)]


def act(rng, kept, switched, fuel):
    device = rng.choice(DEVICES)
    size, choice = int(2 ** rng.uniform(0, 23)), rng.randrange(200)
    if choice < 70:
        kept.append(torch.empty(size, dtype=torch.uint8, device=device))
    elif choice < 140 and kept:
        kept.pop(rng.randrange(len(kept)))
    elif choice < 160:
        with torch.cuda.stream(STREAMS[device][0]):
            torch.empty(size, dtype=torch.uint8, device=device).record_stream(STREAMS[device][1])
    elif choice < 170:
        cycle = [torch.empty(size, dtype=torch.uint8, device=device)]
        cycle.append(cycle)
    elif choice < 178:
        x = torch.zeros(size // 64 + 1, device=device, requires_grad=True)
        checkpoint(Scratch.apply, x, use_reentrant=choice % 2 == 0).sum().backward()
    elif choice < 186 and fuel:
        for _ in range(3):
            act(rng, kept, switched, fuel - 1)
    elif choice < 194:
        with rng.choice(switched):
            act(rng, kept, switched, 0)
    elif choice < 196:
        try:
            torch.empty(2**42, dtype=torch.uint8, device=device)
        except torch.OutOfMemoryError:
            pass
    elif choice < 198:
        gc.collect(0)
    elif choice == 198:
        assert_invariants(rng.choice(switched).get_stats(quick=True))
    elif rng.random() < 0.2:
        if (child := os.fork()) == 0:
            signal.alarm(PATIENCE // 2)
            switched[0].get_stats(quick=True)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0


def work(seed, switched):
    rng, kept = random.Random(seed), []
    for _ in range(150):
        act(rng, kept, switched, 3)
    return kept


def counters():
    return [torch.cuda.memory_stats_as_nested_dict(device)["allocated_bytes"]["all"] for device in DEVICES]


def one_round(seed, pool):
    switched = [LineProfiler(act), LineProfiler(act, Scratch, work), LineProfiler(work)]
    for device in DEVICES:
        torch.cuda.reset_peak_memory_stats(device)
    before = counters()
    with LineProfiler(work, act, Scratch, explain=seed % 4 == 0) as steady:
        kept = list(pool.map(work, range(4 * seed, 4 * seed + 4), [switched] * 4))
    after = counters()

    profile = as_dict(steady)
    assert profile["warnings"] == []
    for device, old, new in zip(map(str, DEVICES), before, after, strict=True):
        outermost = [one["memory"].get(device, {}) for one in profile["lines"] if one["function"] == "work"]
        assert sum(memory.get("allocated", 0) for memory in outermost) == new["allocated"] - old["allocated"]
        figures = profile["devices"][device]
        assert (figures["start"], figures["peak"]) == (old["current"], new["peak"])
    del kept
    gc.collect()
    for profiler in (steady, *switched):
        assert_invariants(profile := as_dict(profiler))
        assert not any(memory["live"] for one in profile["lines"] for memory in one["memory"].values())


def main(seconds, seed=0):
    warnings.simplefilter("ignore", DeprecationWarning)  # about forking beside threads
    faulthandler.register(signal.SIGALRM, chain=True)
    sys.setswitchinterval(1e-4)
    checkpoint(torch.sin, torch.ones(1, requires_grad=True), use_reentrant=False)  # its first call imports a lot
    gc.freeze()
    gc.disable()  # `act` collects. A forked child must not: torch hangs on a lock that a vanished thread holds
    first, end = seed, time.monotonic() + seconds
    with ThreadPoolExecutor(4) as pool:
        while seed < first + 4 or time.monotonic() < end:
            signal.alarm(PATIENCE)
            one_round(seed, pool)
            seed += 1
    print(f"{seed - first} rounds were exact")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
