"""Memory whose pages a pool's own allocator has unmapped is asleep, and not held."""

import subprocess
from pathlib import Path

import pytest
from support import U, as_dict, assert_invariants, memprof, units, write

OPENING = """
    import ctypes, os
    from blocks import *
    library = ctypes.CDLL("{library}")
    allocator = torch.cuda.memory.CUDAPluggableAllocator("{library}", "allocate", "release")
    pool = torch.cuda.MemPool(allocator.allocator())
    with torch.cuda.use_mem_pool(pool):
        cache = [torch.zeros(100 * U // 4, device="cuda"), torch.zeros(50 * U // 4, device="cuda")]  # CACHE
    torch.cuda.synchronize()
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("sleep") / "allocator.so"
    subprocess.run(
        ["c++", "-shared", "-fPIC", Path(__file__).with_name("sleeping_allocator.cpp"), "-o", path], check=True
    )
    return path


def run(library, rest, *options):
    # torch can crash at exit if a pool outlives its allocator.
    summary = memprof(*options, write("job.py", OPENING.format(library=library) + rest + "os._exit(0)")).stderr
    assert_invariants(profile := as_dict("job.py.memprof"))
    return profile, profile["devices"]["cuda:0"], summary


@pytest.mark.parametrize("options", [(), ("--explain",)])
def test_it_counts_in_no_peak_and_is_shown(folder, library, options):
    rest = """
    library.fall_asleep()  # SLEEP
    work = torch.zeros(200 * U // 4, device="cuda")  # WORK
    """
    profile, device, summary = run(library, rest, *options)
    assert (device["peak"], device["peak_reserved"], device["end"]) == (200 * U,) * 3
    assert device["asleep"] == {"at_peak": 150 * U, "at_end": 150 * U, "most": 150 * U}
    assert units(profile, "CACHE", "net", "at_peak", "live") == (150, 0, 0) and units(profile, "WORK", "at_peak") == 200
    assert units(profile, "SLEEP") == 0
    assert device["footprint"]["allocated"] == 200 * U and device["footprint"]["outside"] > 0
    assert "asleep, and so not counted: 629.1 MB at the peak" in summary


def test_it_wakes_as_its_own_lines_and_can_be_freed_while_asleep(folder, library):
    rest = """
    library.fall_asleep()
    work = torch.zeros(20 * U // 4, device="cuda")
    del work
    library.wake_up()
    work = torch.zeros(20 * U // 4, device="cuda")  # WORK
    torch.cuda.synchronize()
    library.fall_asleep()
    del cache[0]  # FREE
    """
    profile, device, _ = run(library, rest)
    assert (device["peak"], device["end"]) == (170 * U, 20 * U)
    assert device["asleep"] == {"at_peak": 0, "at_end": 50 * U, "most": 150 * U}
    assert units(profile, "CACHE", "at_peak") == 150 and units(profile, "FREE") == -100
