"""An event belongs to the thread that caused it, and autograd's threads work for the line that called backward()."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from reference import assert_same_hits, check
from support import U, assert_invariants, block, line, python, units, write
from torch.utils.checkpoint import checkpoint

from line_memprof import LineProfiler


@pytest.mark.parametrize("older", [True, False])
def test_a_waiting_line_is_not_charged(older):
    def serve():
        before = torch.cuda.memory_allocated()
        made = block(2)  # A
        return made, torch.cuda.memory_allocated() - before

    def main():
        return pool.submit(serve).result()  # B

    with ThreadPoolExecutor(1) as pool:
        if older:
            pool.submit(int).result()
        with LineProfiler(main, serve) as profiler:
            kept, counted = main()
    assert units(profiler, "A", "net", "peak") == (counted / U, 2)
    assert line(profiler, "A")["hits"] == 1
    assert not line(profiler, "B")["memory"]


def test_threads_that_come_and_go():
    """The system gives a new thread the identity of the one that has just ended."""

    def serve():
        kept.append(block())  # A

    kept = []
    with LineProfiler(serve) as profiler:
        for _ in range(20):
            thread = threading.Thread(target=serve)
            thread.start()
            thread.join()
    assert (line(profiler, "A")["hits"], units(profiler, "A")) == (20, 20)


def test_a_line_that_was_running_before_the_profiler():
    started, proceed = threading.Event(), threading.Event()

    def serve():
        return started.set(), proceed.wait(), block(2)  # A

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(serve)
        started.wait()
        with LineProfiler(serve) as profiler:
            proceed.set()
            future.result()
    assert (line(profiler, "A")["hits"], units(profiler, "A")) == (0, 2)


def test_concurrent_threads_do_not_move_each_others_peaks():
    def churn(size):
        for _ in range(500):
            torch.empty(size, dtype=torch.uint8, device="cuda")  # A

    sizes = [512, 1024, 4096, 65536]
    block(0)
    before = torch.cuda.memory_stats()["allocated_bytes.all.allocated"]
    with LineProfiler(churn) as profiler, ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, sizes))
    total = torch.cuda.memory_stats()["allocated_bytes.all.allocated"] - before
    assert total == 500 * sum(sizes)
    assert units(profiler, "A", "allocated", "net", "peak") == (total / U, 0, 65536 / U)
    assert line(profiler, "A")["hits"] == 2000
    assert_invariants(profiler)


class Double(torch.autograd.Function):
    counted = 0

    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        before = torch.cuda.memory_allocated()
        scratch = block(3)  # A
        Double.counted = torch.cuda.memory_allocated() - before
        del scratch
        return gradient * 2  # B


def train():
    weight = block().requires_grad_()
    Double.apply(weight).sum().backward()  # C
    return weight


@pytest.mark.fresh_process
def test_custom_backward_in_the_first_backward_pass():
    with LineProfiler(train, Double.backward) as profiler:
        kept = train()
    assert units(profiler, "A", "net", "peak", "at_peak") == (Double.counted / U, 3, 3)
    assert units(profiler, "B", "net", "live") == (1, 1)
    assert line(profiler, "B")["hits"] == 1
    assert units(profiler, "C", "net", "live") == (1, 0)
    assert_invariants(profiler)


def test_custom_backward_is_also_in_the_backward_line():
    assert 3 < units(check(train), "C", "peak") < 3.01
    with LineProfiler(Double.backward) as profiler:
        train()
    assert_same_hits(profiler.get_stats().to_dict(), lambda: Double.backward(None, 1), [Double.backward])


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoints_second_run_gets_its_lines(reentrant):
    def body(x):
        return x.tanh().tanh()  # A

    def work():
        x = block().requires_grad_()
        out = checkpoint(body, x, use_reentrant=reentrant)
        out.sum().backward()  # B

    expected = line(check(work), "B")["memory"]["cuda:0"]
    with LineProfiler(work, body) as profiler:
        work()
    assert (line(profiler, "A")["hits"], units(profiler, "A", "allocated")) == (2, 4)
    for field in ("allocated", "peak"):
        assert units(profiler, "B", field) * U == expected[field]


def test_a_line_on_both_sides_of_backward_counts_once():
    def call(function):
        return function()  # A

    weight = block().requires_grad_()
    weight.register_hook(lambda _: call(lambda: block(2)) * 0 is None or None)
    loss = weight.sum()
    before = torch.cuda.memory_stats()["allocated_bytes.all.allocated"]
    with LineProfiler(call) as profiler:
        call(loss.backward)
    assert line(profiler, "A")["hits"] == 2
    assert units(profiler, "A", "allocated") * U == torch.cuda.memory_stats()["allocated_bytes.all.allocated"] - before


def test_two_threads_in_backward_at_once():
    def small(loss):
        loss.backward()  # A

    def large(loss):
        loss.backward()  # B

    def repeat(function, size):
        for _ in range(20):
            function(block(size).requires_grad_().sum())

    with LineProfiler(small, large) as profiler, ThreadPoolExecutor(2) as pool:
        list(pool.map(repeat, (small, large), (3, 6)))
    assert units(profiler, "A", "allocated") * U == 20 * (3 * U + 512)
    assert units(profiler, "B", "allocated") * U == 20 * (6 * U + 512)


def test_switching_off_inside_backward_leaves_torchs_profiler_working():
    weight = block().requires_grad_()
    profiler = LineProfiler()
    weight.register_hook(lambda _: profiler.disable())
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as torchs, profiler:
        (weight * 2).sum().backward()  # A
    assert units(profiler, "A", "allocated") >= 2
    assert any(event.name == "aten::mul" for event in torchs.events())


def test_switching_on_while_native_threads_enter_python(folder):
    """Such a thread makes its state without the GIL, so we can meet one that is half made."""
    script = """
        import ctypes, subprocess, sys, time
        from line_memprof import LineProfiler
        subprocess.run(["g++", "-shared", "-fPIC", "-o", "thread.so", "thread.cpp"], check=True)
        profiler, (start, stop) = LineProfiler(), map(ctypes.CDLL("./thread.so").__getitem__, ("start", "stop"))
        sys.setswitchinterval(1e-6)
        start()
        end = time.monotonic() + 2
        while time.monotonic() < end:
            with profiler:
                pass
        stop()
    """
    native = """
        #include <atomic>
        #include <thread>
        std::atomic<bool> stopping;
        std::thread thread;
        extern "C" {
        int PyGILState_Ensure();
        void PyGILState_Release(int);
        void start() { thread = std::thread([] { while (!stopping) PyGILState_Release(PyGILState_Ensure()); }); }
        void stop() { stopping = true, thread.join(); }
        }
    """
    write("thread.cpp", native)
    python(write("job.py", script))
