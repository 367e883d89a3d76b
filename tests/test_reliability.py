"""The profiler never takes the program down, nor changes what it does."""

import os
import signal

import pytest
from support import ROOT, memprof, python, units, write


@pytest.mark.two_devices
def test_stress():
    assert "rounds were exact" in python(ROOT / "tests/stress.py", 5).stdout


def test_exit_with_daemon_threads_still_allocating(folder):
    script = """
        import threading, time
        from blocks import *
        kept = block()  # A
        def churn():
            while True:
                block(1)
        for _ in range(3):
            threading.Thread(target=churn, daemon=True).start()
        time.sleep(0.2)
    """
    # With or without us, torch aborts if a daemon thread is inside one of its calls as Python exits.
    assert memprof("-i", "0.05", write("job.py", script), status=None).returncode in (0, -signal.SIGABRT)
    assert units("job.py.memprof", "A") == 1


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk(folder):
    result = memprof("-o", "/dev/full", "-c", "raise SystemExit(5)", status=5, env={"TMPDIR": str(folder)})
    assert "No space left" in result.stderr and len(list(folder.iterdir())) == 1


def test_a_fault_of_ours_keeps_the_programs_ending(folder):
    script = """
        from line_memprof.tracing import profiler
        profiler.take_profile = None
        print("done")
    """
    result = memprof(write("job.py", script))
    assert result.stdout == "done\n" and "Could not finish the profile" in result.stderr


def test_results_and_counters_are_identical_under_compile_and_graphs(folder):
    script = """
        import torch
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 1)).cuda()
        optimizer, x = torch.optim.Adam(model.parameters()), torch.randn(32, 64, device="cuda")
        compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
        for _ in range(3):
            loss = compiled(x).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = x.sin() * 2
        graph.replay()
        print(loss.item(), y.sum().item(), torch.cuda.memory_stats())
    """
    assert memprof("--explain", write("job.py", script)).stdout == python("job.py").stdout
