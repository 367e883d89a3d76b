"""LineProfiler's interface."""

import asyncio
import contextlib
import importlib
import inspect
import sys
import weakref

import pytest
from support import U, as_dict, block, function_names, line, python, units, write

from line_memprof import LineProfiler, load_stats


def work(size=1):
    """Makes a block."""
    return block(size)  # A


def test_decorator():
    profiler = LineProfiler()
    wrapped = profiler(work)
    assert wrapped(size=2).numel() == 2 * U // 4
    work()
    assert (wrapped.__name__, wrapped.__doc__) == ("work", "Makes a block.")
    first = work.__code__.co_firstlineno
    assert profiler.get_stats().timings == {(__file__, first, "work"): [(first + 2, 1, 2 * U)]}


def test_an_exception_turns_the_profiler_off():
    profiler = LineProfiler()
    with pytest.raises(TypeError):
        profiler(work)("two")
    assert profiler.enable_count == 0


def test_decorated_methods_keep_their_kind():
    profiler = LineProfiler()

    class Holder:
        @profiler
        @staticmethod
        def static():
            return block(1)  # B

        @profiler
        @classmethod
        def of_class(cls):
            return block(2)  # C

        @profiler
        @property
        def value(self):
            return block(3)  # D

    Holder().static(), Holder.of_class(), Holder().value
    assert [units(profiler, tag) for tag in "BCD"] == [1, 2, 3]


def test_a_decorated_generator_keeps_no_value_and_is_off_between_steps():
    profiler = LineProfiler()

    @profiler
    def produce():
        try:
            yield block()  # B
        except KeyError:
            yield (yield "caught")
        return "done"

    assert inspect.isgeneratorfunction(produce)
    generator = produce()
    yielded = weakref.ref(next(generator))
    assert yielded() is None
    assert profiler.enable_count == 0
    assert (generator.throw(KeyError), generator.send("sent")) == ("caught", "sent")
    with pytest.raises(StopIteration, match="done"):
        next(generator)
    assert units(profiler, "B") == 1


def test_decorated_coroutines_and_async_generators():
    profiler, closed = LineProfiler(), []

    @profiler
    async def produce():
        try:
            yield block(2)  # B
        except KeyError:
            yield (yield "caught")
        finally:
            closed.append(True)

    @profiler
    async def consume():
        generator = produce()
        yielded = weakref.ref(await anext(generator))
        assert yielded() is None
        assert (await generator.athrow(KeyError), await generator.asend("sent")) == ("caught", "sent")
        await generator.aclose()
        return block(3)  # C

    assert inspect.iscoroutinefunction(consume) and inspect.isasyncgenfunction(produce)
    asyncio.run(consume())
    assert (units(profiler, "B"), units(profiler, "C"), closed, profiler.enable_count) == (2, 3, [True], 0)


def test_a_block_with_no_target_shows_only_itself():
    before = block()
    with LineProfiler() as profiler:
        kept = [block() for _ in range(2)]  # B
    after = block()
    assert units(profiler, "B") == 2
    source = as_dict(profiler)["functions"][0]["source"]
    assert [text.split()[0] for text in source] == ["with", "kept"]


def test_a_block_entered_through_an_exit_stack():
    with contextlib.ExitStack() as stack:
        profiler = stack.enter_context(LineProfiler())
        kept = block()  # B
    assert units(profiler, "B") == 1


def test_enabling_is_counted():
    profiler = LineProfiler(work)
    profiler.disable()
    profiler.enable()
    profiler.enable_by_count()
    profiler.disable_by_count()
    work()
    profiler.disable()
    work()
    assert line(profiler, "A")["hits"] == 1


def test_adding_a_function_while_on():
    with LineProfiler(block) as profiler:
        work()
        profiler.add_function(work)
        profiler.add_function(work)
        work()
    assert line(profiler, "A")["hits"] == 1


def test_run_and_runctx(monkeypatch):
    profiler = LineProfiler(work)
    monkeypatch.setattr(sys.modules["__main__"], "work", work, raising=False)
    assert profiler.run("work(1)") is profiler
    assert profiler.runctx("make(size)", {"make": work}, {"size": 2}) is profiler
    assert units(profiler, "A") == 3
    assert units(LineProfiler().runctx("kept = block(2)  # B", {"block": block}, {}), "B") == 2


LIBRARY = """
    from support import block
    class Model:
        def forward(self):
            def helper():
                return block()  # A
            def idle():
                return 0
            return helper(), idle()
        @property
        def weight(self):
            return block()
        class Part:
            @staticmethod
            def make():
                return block()
        def unused(self):
            pass
    def run():
        return Model().forward(), Model().weight, Model.Part.make()
"""


@pytest.fixture
def library(folder, monkeypatch):
    write("library.py", LIBRARY)
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("library")
    del sys.modules["library"]


def test_classes_modules_and_nested_code(library):
    of_class, of_module = LineProfiler(), LineProfiler()
    of_class.add_class(library.Model)
    of_module.add_module(library)
    with of_class, of_module:
        library.run()
    assert function_names(of_class) == {"Model.forward", "helper", "Model.weight", "Model.Part.make"}
    assert function_names(of_module) == function_names(of_class) | {"run"}
    assert line(of_class, "A")["function"] == "Model.forward.<locals>.helper"


def test_source_is_kept_as_it_was_when_the_file_is_edited(library):
    with LineProfiler(library.Model) as profiler:
        library.run()
        write("library.py", "# rewritten\n" * 30)
    assert line(profiler, "A")["source"] == "return block()  # A"


def test_equal_code_in_two_files_is_kept_apart(folder):
    functions = []
    for name in ("first.py", "second.py"):
        path = write(folder / name, "def make(size):\n    return block(size)\n")
        exec(compile((folder / name).read_text(), path, "exec"), namespace := {"block": block})
        functions.append(namespace["make"])
    with LineProfiler(*functions) as profiler:
        functions[0](1), functions[1](2)
    assert list(profiler.get_stats().timings.values()) == [[(2, 1, U)], [(2, 1, 2 * U)]]


@pytest.mark.parametrize("target", [len, "work", None, 3])
def test_a_target_with_no_python_lines_is_refused(target):
    with pytest.raises(TypeError, match="no Python lines"):
        LineProfiler(target)


def test_a_saved_profile_reads_back(tmp_path):
    profiler = LineProfiler()
    profiler(work)()
    profiler.dump_stats(tmp_path / "saved.memprof")
    assert load_stats(tmp_path / "saved.memprof").to_dict() == as_dict(profiler)


def test_profile_is_free_outside_a_run():
    check = (
        "import sys; from line_memprof import profile; f = lambda: 0; "
        "print(profile(f) is f, 'line_memprof.tracing' in sys.modules)"
    )
    assert python("-c", check).stdout == "True False\n"


def test_a_function_whose_code_is_replaced():
    def reloaded():
        return block()  # B

    profiler = LineProfiler(reloaded)
    profiler.runcall(reloaded)
    reloaded.__code__ = reloaded.__code__.replace()
    profiler.runcall(reloaded)
    assert (line(profiler, "B")["hits"], units(profiler, "B")) == (2, 2)


def test_per_hit_counts_a_call_over_several_lines_once(capsys):
    def keep(kept):
        kept.append(
            block(
                units=len([kept]),
            )
        )

    profiler, kept = LineProfiler(keep), []
    with profiler:
        for _ in range(5):
            keep(kept)
    profiler.print_stats(output_unit="MiB")
    row = next(one for one in capsys.readouterr().out.splitlines() if one.endswith("block("))
    assert row.split()[1:4] == ["10", "20.000", "4.000"]
