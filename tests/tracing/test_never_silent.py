"""Where there are no figures, the profile says why and what to do."""

import ctypes
import io
import subprocess

import pytest
import torch
from support import U, as_dict, block, line, python, units, without_dry_run, write

from line_memprof import LineProfiler, load_stats
from line_memprof.native import shipped

SCRIPT = """
    from blocks import *
    from line_memprof import LineProfiler
    with LineProfiler() as profiler:
        kept = block()  # A
    profiler.print_stats()
    profiler.dump_stats("out.memprof")
"""


def work():
    first = block(2)  # A
    del first  # B
    return block(1)  # C


def table(profiler):
    profiler.print_stats(stream := io.StringIO())
    return stream.getvalue()


def only_warning(profiler):
    (warning,) = as_dict(profiler)["warnings"]
    return warning


@pytest.mark.fresh_process(PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
def test_cuda_malloc_async_gives_net_only():
    with LineProfiler(work) as profiler:
        kept = work()
    assert [units(profiler, tag) for tag in "ABC"] == [2, -2, 1]
    assert {field for field, value in line(profiler, "A")["memory"]["cuda:0"].items() if value is not None} == {"net"}
    device = as_dict(profiler)["devices"]["cuda:0"]
    assert (device["peak"], device["end"] - device["start"]) == (None, U)
    assert "remove backend:cudaMallocAsync" in only_warning(profiler)
    del kept
    with LineProfiler() as fleeting:
        block()
    assert "cudaMallocAsync" in only_warning(fleeting)
    assert "?" in next(row for row in table(profiler).splitlines() if row.endswith("# A"))


@pytest.mark.fresh_process(PYTORCH_NO_CUDA_MEMORY_CACHING="1")
def test_caching_turned_off_by_variable():
    with LineProfiler(work) as profiler:
        work()
    assert "Unset PYTORCH_NO_CUDA_MEMORY_CACHING" in only_warning(profiler)
    assert "Total memory: unknown" in table(profiler)


def test_caching_turned_off_in_mid_run():
    with LineProfiler(work) as profiler:
        work()
        torch.cuda.caching_allocator_enable(False)
        block()
        torch.cuda.caching_allocator_enable(True)
    assert "caching was turned off" in only_warning(profiler)
    assert units(profiler, "A") == 2


@pytest.mark.fresh_process
def test_a_pluggable_allocator(tmp_path):
    source = """
        #include <cstddef>
        extern "C" {
        int (*allocate)(void**, size_t);
        void* take(size_t size, int, void*) { void* address; allocate(&address, size); return address; }
        void give(void*, size_t, int, void*) {}
        }
    """
    library = str(tmp_path / "allocator.so")
    subprocess.run(["c++", "-shared", "-fPIC", write(tmp_path / "allocator.cpp", source), "-o", library], check=True)
    ctypes.c_void_p.in_dll(ctypes.CDLL(library), "allocate").value = ctypes.cast(
        ctypes.CDLL(None).cudaMalloc, ctypes.c_void_p
    ).value
    torch.cuda.change_current_allocator(torch.cuda.CUDAPluggableAllocator(library, "take", "give"))
    with LineProfiler(work) as profiler:
        torch.empty(8, device="cuda")
    assert "pluggable allocator" in as_dict(profiler)["warnings"][0]
    assert "Total memory: unknown" in table(profiler)


@pytest.mark.parametrize(
    ("compiler", "message"),
    [("no-such-compiler", "no C++ compiler"), ("false", "the compiler's output is in")],
)
@pytest.mark.skipif(bool(shipped.index()), reason="a wheel's prebuilt parts need no compiler")
def test_no_working_compiler(compiler, message, folder):
    result = python(write("job.py", SCRIPT), env={"CXX": compiler, "LINE_MEMPROF_CACHE": str(folder / "cache")})
    assert message in result.stderr and message in result.stdout and "CXX" in result.stdout
    assert "Total memory: unknown" in result.stdout
    assert {net for lines in load_stats("out.memprof").timings.values() for _, _, net in lines} == {None}


def test_a_cpu_build_of_torch(folder):
    # A CPU build is told by its files alone, before anything of it is used.
    write("torch/__init__.py", "")
    write("torch/version.py", "__version__ = '2.13.0+cpu'\ncuda = None")
    code = "import torch, line_memprof\nwith line_memprof.LineProfiler() as p: pass\nprint(p.get_stats().warnings)"
    result = python("-c", code, env=without_dry_run())
    assert "2.13.0+cpu is a CPU build" in result.stdout and "Install a CUDA build" in result.stdout


@pytest.mark.fresh_process
def test_the_program_never_used_cuda():
    with LineProfiler() as profiler:
        torch.zeros(1000)
    assert "never used CUDA" in only_warning(profiler) and "never used CUDA" in table(profiler)


def test_a_target_that_never_ran():
    with LineProfiler(work) as profiler:
        block()
    assert only_warning(profiler).startswith("work never ran")
    assert list(profiler.get_stats().timings.values()) == [[]]


def test_no_target_at_all():
    profiler = LineProfiler()
    profiler.enable()
    block()
    profiler.disable()
    assert "No code was profiled" in only_warning(profiler)
