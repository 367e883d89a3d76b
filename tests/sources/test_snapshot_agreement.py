"""The two sources agree: a snapshot gives the bytes that the tracer gives for the same run."""

import random

import pytest
import torch
from support import as_dict, line

from line_memprof import LineProfiler


@pytest.fixture
def history():
    yield torch.cuda.memory._record_memory_history
    torch.cuda.memory._record_memory_history(enabled=None)


@pytest.mark.parametrize("seed", range(3))
def test_random_blocks(seed, history, tmp_path):
    rng, kept = random.Random(seed), []

    def work():
        for _ in range(400):
            kept.append(torch.empty(int(2 ** rng.uniform(0, 25)), dtype=torch.uint8, device="cuda"))  # A
            torch.empty(int(2 ** rng.uniform(18, 25)), dtype=torch.uint8, device="cuda")  # B
            if rng.random() < 0.8:
                del kept[rng.randrange(len(kept))]  # C
            if rng.random() < 0.02:
                torch.cuda.empty_cache()  # D

    history(stacks="python", max_entries=10**6)
    profiler = LineProfiler(work)
    profiler.runcall(work)
    torch.cuda.memory._dump_snapshot(tmp_path / "run.pickle")
    live, snapshot = as_dict(profiler), as_dict(tmp_path / "run.pickle")
    for field in "start", "peak", "end", "peak_reserved":
        assert snapshot["devices"]["cuda:0"][field] == live["devices"]["cuda:0"][field]
    for tag in "ABC":
        assert line(snapshot, tag)["memory"]["cuda:0"] == line(live, tag)["memory"]["cuda:0"] | {"peak": None}


def test_frees_with_no_stacks_of_their_own_leave_mem_unknown(history, tmp_path):
    history(stacks="python", context="alloc")
    kept = torch.empty(4096, dtype=torch.uint8, device="cuda")  # A
    del kept
    torch.cuda.memory._dump_snapshot(tmp_path / "run.pickle")
    memory = line(tmp_path / "run.pickle", "A")["memory"]["cuda:0"]
    assert (memory["allocated"], memory["freed"], memory["net"]) == (4096, None, None)


def needs_option(name):
    recorder = torch.cuda.memory._record_memory_history_impl
    return pytest.mark.skipif(name not in recorder.__code__.co_varnames, reason=f"this torch has no {name}")


@needs_option("skip_actions")
@pytest.mark.parametrize(
    ("skipped", "lacks", "peak"),
    [
        (["free_requested"], None, 2**24),
        (["free_requested", "free_completed"], "frees", None),
        (["alloc"], "allocations", None),
        (["alloc", "free_requested", "free_completed"], "allocations", None),
        (["segment_alloc"], "segments", 2**24),
        (["segment_free"], "segments", 2**24),
    ],
)
def test_skipped_actions_give_no_false_peak(history, tmp_path, skipped, lacks, peak):
    history(stacks="python", skip_actions=skipped)
    for _ in range(10):
        torch.empty(2**24, dtype=torch.uint8, device="cuda")  # A
        torch.cuda.empty_cache()
    kept = torch.empty(2**22, dtype=torch.uint8, device="cuda")  # B
    torch.cuda.memory._dump_snapshot(tmp_path / "run.pickle")
    profile, older = as_dict(tmp_path / "run.pickle"), torch.cuda.memory_allocated() - kept.nbytes
    device = profile["devices"]["cuda:0"]
    assert device["peak"] == (peak and peak + older) and line(profile, "B")["memory"]["cuda:0"]["live"] == 2**22
    assert [f"lacks its {lacks}" in warning for warning in profile["warnings"]].count(True) == bool(lacks)
    assert (device["peak_reserved"] is None) == (lacks == "segments")
    if lacks != "allocations":
        assert line(profile, "A")["memory"]["cuda:0"]["allocated"] == 10 * 2**24


@needs_option("skip_actions")
def test_a_reserve_that_came_and_went_with_no_event(history, tmp_path):
    history(stacks="python", skip_actions=["segment_alloc", "segment_free"])
    torch.empty(2**26, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()
    torch.cuda.memory._dump_snapshot(tmp_path / "run.pickle")
    device = as_dict(tmp_path / "run.pickle")["devices"]["cuda:0"]
    assert (device["peak"], device["peak_reserved"]) == (torch.cuda.memory_allocated() + 2**26, None)


@needs_option("skip_actions")
def test_a_block_that_waits_for_a_stream_is_not_alive_at_the_end(history, tmp_path):
    history(stacks="python", skip_actions=["free_requested"])
    torch.empty(2**22, device="cuda")
    torch.empty(2**22, device="cuda").record_stream(torch.cuda.Stream())
    torch.cuda.memory._dump_snapshot(tmp_path / "run.pickle")
    profile = as_dict(tmp_path / "run.pickle")
    assert profile["devices"]["cuda:0"]["end"] == torch.cuda.memory_allocated()
    assert any("lacks free_requested" in warning for warning in profile["warnings"])


@needs_option("record_pinned_host_memory")
def test_pinned_host_memory(history, tmp_path):
    torch.cuda.init()
    history(stacks="python", record_pinned_host_memory=True)
    kept = torch.empty(5 * 2**20, dtype=torch.uint8, pin_memory=True)  # A
    torch.empty(2**22, dtype=torch.uint8, pin_memory=True)
    torch.cuda.memory._dump_snapshot(tmp_path / "run.pickle")
    profile = as_dict(tmp_path / "run.pickle")
    assert line(profile, "A")["pinned"] == 8 * 2**20 > kept.nbytes and profile["host"]["peak_pinned"] == 12 * 2**20
