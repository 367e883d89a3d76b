"""The profiler changes nothing that it measures, and shares the interpreter with other tools."""

import bdb
import sys
import threading
import weakref

import coverage
import line_profiler
import pytest
import torch
from support import U, block, line, python, units, write

from line_memprof import LineProfiler


def work():
    made = block()  # A
    return made + 1  # B


FIRST = work.__code__.co_firstlineno


def assert_exact(profiler, calls=1):
    for tag in "AB":
        assert (line(profiler, tag)["hits"], units(profiler, tag)) == (calls, calls)


class Debugger(bdb.Bdb):
    def __init__(self):
        super().__init__()
        self.seen = []

    def user_line(self, frame):
        if frame.f_code is work.__code__:
            self.seen.append(frame.f_lineno - FIRST)
        self.set_step()


def test_a_debugger_started_inside():
    debugger = Debugger()
    with LineProfiler(work) as profiler:
        debugger.runcall(work)
        work()
    assert debugger.seen == [1, 2]
    assert_exact(profiler, calls=2)


def test_a_debugger_started_outside_is_left_in_place():
    debugger, profiler = Debugger(), LineProfiler(work)
    debugger.runcall(lambda: (profiler.runcall(work), work()))
    assert debugger.seen == [1, 2, 1, 2]
    assert_exact(profiler)


def test_putting_back_the_trace_function_on_any_thread():
    def restore_and_work():
        sys.settrace(sys.gettrace())
        work()

    with LineProfiler(work) as profiler:
        assert sys.gettrace() is None
        restore_and_work()
        thread = threading.Thread(target=restore_and_work)
        thread.start()
        thread.join()
    assert_exact(profiler, calls=2)


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("core", ["ctrace", "pytrace", *["sysmon"] * (sys.version_info >= (3, 12))])
def test_coverage(core, inside, monkeypatch):
    monkeypatch.setenv("COVERAGE_CORE", core)
    measuring, profiler = coverage.Coverage(data_file=None, include=[__file__]), LineProfiler(work)
    outer, inner = (profiler, measuring.collect()) if inside else (measuring.collect(), profiler)
    with outer, inner:
        work()
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    assert {FIRST + 1, FIRST + 2} <= set(measuring.get_data().lines(__file__))
    assert_exact(profiler, calls=2)


@pytest.mark.parametrize("inside", [False, True])
def test_line_profiler(inside):
    timer, profiler = line_profiler.LineProfiler(work), LineProfiler(work)
    outer, inner = (profiler, timer) if inside else (timer, profiler)
    with outer, inner:
        work()
    assert [hits for lines in timer.get_stats().timings.values() for _, hits, _ in lines] == [1, 1]
    assert_exact(profiler)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")
def test_monitoring_ids_are_returned_and_their_lack_is_explained():
    with LineProfiler(work), LineProfiler(work):
        assert [sys.monitoring.get_tool(number) for number in (3, 4)] == [None, "line_memprof"]
    for number in (3, 4):
        sys.monitoring.use_tool_id(number, "other")
    try:
        with pytest.raises(RuntimeError, match="Turn one of those tools off"):
            LineProfiler(work).enable()
    finally:
        for number in (3, 4):
            sys.monitoring.free_tool_id(number)


def test_torchs_counters_and_the_bytecode_are_untouched():
    def counters(run):
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        torch.cuda.reset_accumulated_memory_stats()
        run()
        return torch.cuda.memory_stats()

    block(0)
    code = work.__code__
    assert counters(LineProfiler()(work)) == counters(work)
    assert torch.cuda.memory_reserved() >= 2 * U
    assert work.__code__ is code


def test_no_frame_or_tensor_is_kept():
    def make():
        local = block()
        profiler.enable()
        return weakref.ref(local)

    profiler = LineProfiler(make)
    reference = make()
    assert reference() is None
    profiler.disable()


def test_it_neither_imports_torch_nor_starts_cuda(folder):
    script = """
        import sys
        from line_memprof import LineProfiler
        with LineProfiler() as profiler:
            assert "torch" not in sys.modules
            import torch
            assert type(torch.__loader__).__name__ == "SourceFileLoader"
            profiler.get_stats()
            assert not torch.cuda.is_initialized()
            first = torch.empty(1024, dtype=torch.uint8, device="cuda")  # A
        profiler.dump_stats("out.memprof")
    """
    python(write("late.py", script), cold=True)
    assert units("out.memprof", "A") * U == 1024
