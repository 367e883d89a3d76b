"""What is not the device allocator's: the driver's memory, other processes', and pinned host memory."""

import subprocess
import sys

import pytest
import torch
from support import as_dict, block, line, memprof, write

from line_memprof import LineProfiler, load_stats

MIB = 2**20

TAKERS = """
    import ctypes, time
    from blocks import *
    first = block()  # CONTEXT
    driver = ctypes.CDLL("libcuda.so.1")
    pointer = ctypes.c_void_p()
    def extension(size):
        assert driver.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(size)) == 0  # EXTENSION
    extension(200 * 2**20)  # CALL
    more = block(50)  # TORCH
    product = first.view(1024, 1024) @ first.view(1024, 1024)  # BLAS
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)  # GROUP
    torch.distributed.all_reduce(first)  # NCCL
    time.sleep(0.05)  # IDLE
    torch.cuda.synchronize()
"""


def test_explain_puts_the_drivers_memory_on_lines(folder):
    summary = memprof("--explain", write("job.py", TAKERS)).stderr
    profile = as_dict("job.py.memprof")

    def outside(tag):
        return line(profile, tag)["memory"].get("cuda:0", {}).get("outside", 0)

    assert outside("EXTENSION") == outside("CALL") == pytest.approx(200 * MIB, abs=2 * MIB)
    nccl = outside("GROUP") + outside("NCCL")  # releases differ in which of the two starts it
    assert min(outside("CONTEXT"), nccl) > 100 * MIB and outside("BLAS") > 0
    assert abs(outside("TORCH")) <= 2 * MIB and outside("IDLE") == 0
    device = profile["devices"]["cuda:0"]
    on_lines = sum(share["bytes"] for share in device["outside_shares"])
    assert on_lines == pytest.approx(device["footprint"]["outside"], rel=0.05)
    assert "outside the allocator, approximately:" in summary and "# EXTENSION" in summary
    assert "Outside is approximate" in memprof("view", "job.py.memprof").stdout


@pytest.mark.real_gpu
def test_another_process_is_split_off():
    def footprint():
        with LineProfiler() as profiler:
            block()
        return as_dict(profiler)["devices"]["cuda:0"]["footprint"]

    code = "import torch; kept = torch.zeros(2**28, device='cuda'); print(flush=True); input()"
    before = footprint()
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as neighbour:
        neighbour.stdout.readline()
        after = footprint()
        neighbour.stdin.write(b"\n")
    assert after["others"] is None or (after["others"] >= 2**30 and abs(after["outside"] - before["outside"]) < 2**27)


RANKS = """
    import sys
    from blocks import *
    def work(rank, barrier):
        if rank == 2:
            torch.cuda.mem_get_info(0)  # BARE
        torch.cuda.set_device(rank)
        model = torch.nn.Linear(1024, 1024, device="cuda")
        stray = torch.zeros(2 * U, device="cuda:0") if rank == 1 else None  # STRAY
        model(torch.zeros(8, 1024, device="cuda"))
        barrier.wait()
        if rank == 0:
            from line_memprof import profile
            profile.dump_stats("together.memprof")
        barrier.wait()
    if __name__ == "__main__":
        torch.multiprocessing.spawn(work, (torch.multiprocessing.get_context("spawn").Barrier(3),), nprocs=3)
"""


def test_each_card_shows_all_its_users(folder):
    summary = memprof("--dry-run", "--gpu-count", "3", "--explain", write("job.py", RANKS)).stderr
    rows = summary.partition("Each card's users")[2].partition("\n\n")[0].splitlines()[2:]
    assert ["cuda:0" in row for row in rows] == [True, False, False, False, False]
    findings = [one for path in folder.glob("job.py.pid*") for one in load_stats(path).document["findings"]]
    wrong = {one["edit_source"].rpartition("# ")[2] for one in findings if one["kind"] == "wrong_device"}
    assert wrong == {"BARE", "STRAY"}
    footprint = as_dict("together.memprof")["devices"]["cuda:0"]["footprint"]
    assert footprint["others"] > footprint["outside"] > 0
    assert "other processes hold another" in memprof("view", "--summary", "together.memprof").stdout


def pinning(size):
    block()
    with LineProfiler() as profiler:
        kept = torch.empty(size, dtype=torch.uint8, pin_memory=True)  # KEPT
        torch.empty(MIB, dtype=torch.uint8, pin_memory=True)  # DROPPED
        copy = torch.empty(3 * MIB, dtype=torch.uint8).pin_memory()  # COPY
        del copy  # FREED
    del kept
    return as_dict(profiler)


def test_pinned_bytes_are_on_their_lines_as_rounded():
    profile = pinning(130 * MIB)
    assert [line(profile, tag)["pinned"] / MIB for tag in ("KEPT", "DROPPED", "COPY", "FREED")] == [256, 0, 4, -4]
    assert profile["host"]["peak_pinned"] == 260 * MIB and profile["host"]["peak_rss"] > 100 * MIB
    (finding,) = profile["findings"]
    assert (finding["kind"], finding["bytes"]) == ("pinned_rounding", 126 * MIB)
    assert finding["edit_source"].endswith("# KEPT")


def test_a_whole_power_wastes_nothing():
    assert pinning(128 * MIB)["findings"] == []


def test_the_timeline_has_a_clock_steps_and_phases_and_is_thinned():
    model = torch.nn.Linear(64, 64, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with LineProfiler() as profiler:
        for step in range(600):
            model(torch.zeros(8, 64, device="cuda")).sum().backward()
            if step == 300:
                block(20)
            optimizer.step()
    profile = as_dict(profiler)
    device = profile["devices"]["cuda:0"]
    timeline = device["timeline"]
    assert timeline["events_per_stretch"] > 1 and len(timeline["points"]) < 3000
    assert timeline["seconds"] == sorted(timeline["seconds"]) and timeline["steps"] == sorted(timeline["steps"])
    assert 0 < timeline["seconds"][-1] <= profile["run"]["seconds"] + 0.01 and timeline["steps"][-1] >= 599
    spike = [point[1] for point in timeline["points"]].index(device["peak"])
    assert (timeline["steps"][spike], timeline["seconds"][spike]) == (300, device["peak_seconds"])
    assert timeline["phases"][spike] == "backward"
