"""Python's control flow and the allocator's modes, against torch's counters and line_profiler's hits."""

import asyncio
import functools
import runpy
import sys

import pytest
import torch
from reference import check
from support import U, as_dict, block, line, units, write

from line_memprof import LineProfiler


def raw(size, device="cuda"):
    return torch.empty(size, dtype=torch.uint8, device=device)


def test_loops():
    def work():
        kept = []
        for count in range(1, 4):
            kept.append(block(count))  # A
            block(5)  # B
        while kept: kept.pop()  # fmt: skip  # noqa: E701
        return [block() for _ in range(3)]

    profile = check(work)
    assert line(profile, "A")["hits"] == 3
    assert units(profile, "A", "net", "peak") == (6, 3)
    assert units(profile, "B", "net", "allocated", "freed", "peak") == (0, 15, 15, 5)


def test_multi_line_calls():
    def work():
        return torch.cat(  # A
            [
                block(1),  # B
                block(2),
            ]
        )

    profile = check(work)
    assert units(profile, "A", "net", "peak") == (0, 3)
    assert units(profile, "B") == 1


def test_exceptions():
    def fail():
        held = block(3)  # A
        raise ValueError(block(1).shape)

    def work():
        try:
            fail()  # B
        except ValueError:
            smaller = block(2)
        finally:
            last = block(1)
        with pytest.raises(ValueError):
            fail()

    assert units(check(work, work, fail), "B", "net", "peak") == (3, 4)


def test_locals_are_released_on_the_callers_line():
    def callee():
        scratch = block(2)  # A
        return 0  # B

    def caller():
        callee()  # C

    profile = check(caller, caller, callee)
    assert (units(profile, "A"), units(profile, "B")) == (2, 0)
    assert units(profile, "C", "net", "freed", "peak") == (0, 2, 2)


def test_recursion_counts_an_event_once():
    def descend(depth):
        mine = block()  # A
        if depth:
            return [mine, *descend(depth - 1)]  # B
        return [mine]

    profile = check(lambda: descend(4), descend)
    assert units(profile, "A", "net", "peak", "live") == (5, 1, 5)
    assert units(profile, "B", "allocated", "peak", "live") == (4, 4, 0)


def test_generators():
    def batches():
        try:
            for _ in range(3):
                item = block()  # A
                sent = (yield item), block(2)  # B
        except KeyError:
            yield block(3)
        finally:
            block(4)

    def delegate():
        yield from batches()

    def work():
        kept = []
        for _ in delegate():
            kept.append(block(5))  # C
        thrown = batches()
        next(thrown)
        thrown.throw(KeyError)
        thrown.close()

    profile = check(work, work, batches, delegate)
    assert units(profile, "B", "allocated") == 6
    assert units(profile, "C") == 15


def test_coroutines():
    async def task(size):
        first = block(size)
        await asyncio.sleep(0)  # A
        return first, block(size)

    async def stream():
        for _ in range(2):
            yield block()

    async def main():
        pairs = await asyncio.gather(task(1), task(2))  # B
        async for item in stream():
            pairs.append(item)

    profile = check(lambda: asyncio.run(main()), main, task, stream)
    assert line(profile, "A")["hits"] == 2
    assert not line(profile, "A")["memory"] and not line(profile, "B")["memory"]


def test_one_line_functions():
    def make(): return block(2)  # fmt: skip

    (only,) = check(make, hits=sys.version_info < (3, 13))["lines"]  # line_profiler misses these from 3.13 on
    assert (only["hits"], only["memory"]["cuda:0"]["net"]) == (1, 2 * U)


def test_thousands_of_functions_that_take_turns(folder):
    """They are more than the tracer's table of shortcuts has room for."""
    source = "".join(f"def make_{n}(raw):\n    size = {512 * (n % 7 + 1)}\n    return raw(size)\n" for n in range(3000))
    makers = [one for name, one in runpy.run_path(write("many.py", source)).items() if name.startswith("make_")]
    with LineProfiler(*makers) as profiler:
        kept = [make(raw) for make in makers * 3]
    found = {one["function"]: one["memory"]["cuda:0"]["net"] for one in as_dict(profiler)["lines"] if one["memory"]}
    assert found == {f"make_{n}": 3 * 512 * (n % 7 + 1) for n in range(3000)}
    assert {one["hits"] for one in as_dict(profiler)["lines"]} <= {0, 3}


def test_a_block_can_be_larger_than_its_request():
    def work():
        raw(12 * 2**20)
        reused = raw(12 * 2**20 - 5000)  # A
        tiny = raw(1)  # B

    profile = check(work)
    assert units(profile, "A") == 3
    assert units(profile, "B") * U == 512


def test_side_streams():
    side = torch.cuda.Stream()

    def work():
        with torch.cuda.stream(side):
            made = block(2)
        shared = block(3)
        shared.record_stream(side)
        del shared  # A
        later = block(1)  # B
        return made + 1

    profile = check(work)
    assert (units(profile, "A"), units(profile, "B")) == (-3, 1)


def test_emptying_the_cache_lowers_the_reserve():
    def work():
        block(8)  # A
        torch.cuda.empty_cache()  # B

    profile = check(work)
    assert (units(profile, "A", "reserved"), units(profile, "B", "reserved")) == (8, -8)


def test_a_caught_out_of_memory_error():
    def work():
        kept = block()
        try:
            raw(2**42)  # A
        except torch.OutOfMemoryError:
            return block(2)

    assert units(check(work), "A", "allocated") == 0


def test_cuda_graphs():
    source = block()

    def work():
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = (source + 1) * 2  # A
        graph.replay()  # B

    profile = check(work)
    assert units(profile, "A", "net", "peak") == (1, 2)
    assert not line(profile, "B")["memory"]


@pytest.mark.two_devices
def test_two_devices():
    def work():
        first = block(1, "cuda:0")
        second = torch.cat([first.to("cuda:1"), block(2, "cuda:1")])  # A
        weight = block(1, "cuda:0").requires_grad_()
        (weight.to("cuda:1") * 2).sum().backward()

    profile = check(work)
    assert list(line(profile, "A")["memory"]) == ["cuda:1"]
    assert units(profile, "A", "net", "peak", device="cuda:1") == (3, 6)


def odd_sizes():
    kept = [raw(size) for size in (1, 513, 2**20 + 1, 3_000_001, 30_000_001)]
    del kept[1::2]
    kept.append(raw(70_000_003))  # A
    kept.clear()
    torch.cuda.empty_cache()  # B


@pytest.mark.fresh_process(PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
def test_expandable_segments():
    profile = check(odd_sizes)
    assert units(profile, "B", "reserved") < 0
    kept = block()
    assert all(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())


@pytest.mark.fresh_process(PYTORCH_CUDA_ALLOC_CONF="roundup_power2_divisions:4")
def test_rounding_settings():
    assert units(check(odd_sizes), "A") == 20


def passes_through(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


@pytest.mark.parametrize(
    "wrap",
    [
        torch.no_grad(),
        lambda f: passes_through(torch.inference_mode()(f)),
        functools.partial,
        staticmethod,
        classmethod,
        property,
        functools.cached_property,
        functools.partialmethod,
        functools.lru_cache,
        lambda f: f.__get__(object()),
        lambda f: type("Callable", (), {"__call__": f})(),
        lambda f: type("Net", (torch.nn.Module,), {"forward": f})(),
    ],
)
def test_wrapped_targets(wrap):
    def work(_=None):
        return (block() + 1) * 2  # A

    assert units(check(work, work, targets=[wrap(work)]), "A", "net", "peak") == (1, 2)


def test_a_training_step():
    model = torch.nn.Sequential(torch.nn.Linear(512, 1000), torch.nn.GELU(), torch.nn.Linear(1000, 7)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())

    def work():
        for _ in range(3):
            loss = model(torch.randn(300, 512, device="cuda")).square().mean()
            loss.backward()  # A
            optimizer.step()
            optimizer.zero_grad()

    assert units(check(work), "A", "allocated") > 1


@pytest.mark.fresh_process
def test_rounding_that_is_changed_in_mid_run():
    def work():
        before = raw(70_000)
        torch.cuda.memory._set_allocator_settings("roundup_power2_divisions:2")
        rounded = raw(70_000)  # A
        torch.cuda.memory._set_allocator_settings("roundup_power2_divisions:1")
        del before, rounded

    profile = check(work)
    assert units(profile, "A") * U == 98_304 and profile["warnings"] == []


@pytest.mark.fresh_process
def test_a_private_pool():
    def work():
        pool = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(pool):
            small, large = raw(700), raw(3_000_001)  # A
        del small, large

    assert units(check(work), "A") * U >= 1024 + 3_000_320
