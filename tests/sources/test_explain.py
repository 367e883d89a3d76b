"""Tensors, backward bytes, kinds, modules and the timeline."""

import contextlib
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import U, as_dict, assert_invariants, block, line, memprof, units, write
from torch.utils.checkpoint import checkpoint

from line_memprof import LineProfiler


def kinds(profiler):
    """In units of U, without `other` and crumbs."""
    device = as_dict(profiler)["devices"]["cuda:0"]
    assert sum(device["at_peak_kinds"].values()) == device["peak"] and min(device["at_peak_kinds"].values()) >= 0
    return {
        kind: round(size / U, 2) for kind, size in device["at_peak_kinds"].items() if size > U / 100 and kind != "other"
    }


@pytest.mark.fresh_process
def test_an_upcast():
    with LineProfiler(explain=True) as profiler:
        logits = torch.zeros(1, 512, 8192, dtype=torch.bfloat16, device="cuda")  # A
        logits = logits.float()  # B
        choice = logits[:, -1].argmax(-1)
    profile = as_dict(profiler)
    assert units(profile, "B", "net", "peak") == (2, 4) and profile["devices"]["cuda:0"]["peak"] == 6 * U
    (tensor,) = line(profile, "B")["tensors"]
    assert [tensor[key] for key in ("op", "shape", "dtype", "bytes")] == [
        "aten::_to_copy",
        [1, 512, 8192],
        "float32",
        4 * U,
    ]
    assert [(one["kind"], one["lineno"], one["bytes"]) for one in profile["findings"]] == [
        ("upcast", line(profile, "B")["lineno"], 4 * U)
    ]
    profiler.print_stats(text := io.StringIO())
    assert "bfloat16 -> float32[1,512,8192]" in text.getvalue() and "Upcast at" in text.getvalue()


def test_operators_that_allocate_for_themselves_and_odd_tensors():
    layer, x = torch.nn.Linear(256, 4096, device="cuda"), block().view(-1, 256)
    with LineProfiler(explain=True) as profiler:
        y = layer(x) + 1  # A
        empty = torch.empty(3, 5, dtype=torch.int64, device="cuda")  # B
        y.detach().relu_()  # C
        torch.empty(4, device="meta") + 1, torch.eye(4).to_sparse().cuda(), torch.nested.nested_tensor([x[:1], x[:2]])
        torch.vmap(torch.sin)(x), torch.func.grad(torch.sum)(x)
        with torch._subclasses.FakeTensorMode():
            torch.ones(4, device="cuda") + 1
    assert {(one["op"], *one["shape"]) for one in line(profiler, "A")["tensors"]} == {
        ("aten::addmm", 4096, 4096),
        ("aten::add", 4096, 4096),
    }
    assert [(one["op"], one["dtype"], one["bytes"]) for one in line(profiler, "B")["tensors"]] == [
        ("aten::empty", "int64", 512)
    ]
    assert line(profiler, "C")["tensors"] == []


def test_backward_bytes_go_to_the_forward_line():
    def run(in_place):
        with LineProfiler(run, explain=True) as profiler:
            weight = block(4).view(16, -1).requires_grad_()
            scores = weight + 1
            part = scores[-1:]  # A
            part = part.div_(2) if in_place else part / 2  # B
            part.sum().backward()  # C
        return profiler

    in_place, copied = run(True), run(False)
    assert units(in_place, "B", "allocated") == 0 and units(in_place, "B", "backward") >= 4
    assert units(copied, "B", "backward") == 0.25 and units(copied, "A", "backward") >= 4
    assert units(in_place, "C", "peak") > units(copied, "C", "peak")
    total = sum(memory["backward"] for one in as_dict(copied)["lines"] for memory in one["memory"].values())
    assert total == pytest.approx(units(copied, "C", "allocated") * U, abs=4096)  # C also makes the loss


def test_a_custom_functions_backward_goes_to_the_line_that_applied_it():
    class Wasteful(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2  # A

        @staticmethod
        def backward(ctx, gradient):
            return block(3)[: gradient.numel()]

    def work():
        Wasteful.apply(block().requires_grad_()).sum()  # never run backward
        result = Wasteful.apply(block().requires_grad_())  # B
        result.sum().backward()

    with LineProfiler(work, Wasteful, explain=True) as profiler:
        work()
    assert (units(profiler, "A", "backward"), units(profiler, "B", "backward")) == (0, 3)


@pytest.mark.parametrize("training", [False, True])
def test_what_a_checkpoint_recomputes_is_not_kept_activations(training):
    class Stack(torch.nn.Module):
        def body(self, x):
            return x.tanh().tanh().tanh().tanh()

        def forward(self, x):
            return checkpoint(self.body, x, use_reentrant=False) if self.training else self.body(x)

    net = Stack().train(training)
    with LineProfiler(explain=True) as profiler:
        x = block().requires_grad_()
        out = net(x)  # B
        out.sum().backward()
    assert units(profiler, "B") == (1 if training else 4)
    assert kinds(profiler)["activation"] == (1 if training else 4)


@pytest.mark.fresh_process
def test_an_optimizers_spike():
    with LineProfiler(explain=True) as profiler:
        parameters = [block().requires_grad_() for _ in range(4)]
        optimizer = torch.optim.Adam(parameters, foreach=True)
        for _ in range(3):
            sum(one.sum() for one in parameters).backward()
            optimizer.step()  # C
            optimizer.zero_grad()
    assert units(profiler, "C", "net", "peak") == (8, 12)
    assert kinds(profiler) == {"parameter": 4, "gradient": 4, "optimizer": 8, "temporary": 4}
    # The backward pass's peak, which would be left, has the loss and its gradient too.
    assert [(one["kind"], one["bytes"]) for one in as_dict(profiler)["findings"]] == [("optimizer", 4 * U - 1024)]


@pytest.mark.fresh_process
def test_blocks_that_are_older_than_the_profiler():
    model = torch.nn.Sequential(torch.nn.Linear(1024, 1024, False), torch.nn.Tanh()).cuda()
    optimizer, x = torch.optim.SGD(model.parameters(), momentum=0.9), block(8).view(-1, 1024)
    model(x).sum().backward()
    optimizer.step()
    with LineProfiler(explain=True) as profiler:
        kept = model(x)
    assert kinds(profiler) == {"parameter": 1, "gradient": 1, "optimizer": 1, "activation": 16}


class Expand(torch.nn.Module):
    def __init__(self, times):
        super().__init__()
        self.times = times

    def forward(self, x):
        self.cached = x.repeat(self.times)  # A
        return x


def test_modules_are_told_apart():
    net, x = torch.nn.Sequential(Expand(1), torch.nn.Sequential(Expand(6)), Expand(1)), block()
    other = torch.nn.Sequential(Expand(2))
    with LineProfiler(Expand, explain=True) as profiler:
        net(x), other(x)
        for _ in range(50):
            Expand(0)(x)
    modules = {
        one["name"]: (one["net"] / U, one["peak"] / U, one["at_peak"] / U) for one in as_dict(profiler)["modules"]
    }
    sizes = {"Sequential": 8, "0": 1, "1": 6, "1.0": 6, "2": 1, "Sequential#2": 2, "Sequential#2.0": 2, "Expand": 0}
    assert modules == {name: (size,) * 3 for name, size in sizes.items()}


def test_explaining_changes_neither_counters_nor_results():
    def train():
        torch.manual_seed(0)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        torch.cuda.reset_accumulated_memory_stats()
        model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Dropout(), torch.nn.Linear(64, 1)).cuda()
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(3):
            loss = model(torch.randn(32, 64, device="cuda")).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return loss.item(), torch.cuda.memory_stats()

    train()
    assert LineProfiler(explain=True)(train)() == train()


@pytest.mark.parametrize("order", ["inside", "outside", "afterwards"])
def test_torchs_profiler_still_sees_every_operator(order):
    x, ours = block().view(-1, 1024), LineProfiler(explain=True)

    def operators(around=contextlib.nullcontext):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as theirs, around():
            torch.nn.functional.linear(x.t(), x)
        return [event.name for event in theirs.events() if event.name.startswith("aten::")]

    expected = operators()
    if order == "outside":
        seen = operators(lambda: ours)
    else:
        with ours:
            seen = operators() if order == "inside" else None
    assert (seen or operators()) == expected and {"aten::t", "aten::linear"} < {*expected}


def test_a_view_on_the_line_that_calls_backward_and_one_on_another_thread():
    def cut(weight):
        return weight[:1]  # A

    weight = block(2).requires_grad_()
    with LineProfiler(explain=True) as profiler, ThreadPoolExecutor(1) as pool:
        profiler.add_function(cut)
        torch.autograd.grad(pool.submit(cut, weight).result(), weight)
        torch.autograd.grad(weight[:1], weight)  # B
    assert (units(profiler, "A", "backward"), units(profiler, "B", "backward")) == (2, 2)


def test_modules_that_raise_or_were_running_before_the_profiler():
    class Failing(torch.nn.Module):
        def forward(self):
            self.kept = block()
            raise ValueError

    class Outer(torch.nn.Module):
        def forward(self):
            profiler.enable()
            with contextlib.suppress(ValueError):
                failing()
            self.kept = block(2)

    profiler, failing, outer, later = LineProfiler(Outer, explain=True), Failing(), Outer(), Expand(3)
    outer()
    later(block())
    profiler.disable()
    assert {one["name"]: one["net"] / U for one in as_dict(profiler)["modules"]} == {"Failing": 1, "Expand": 3}


def test_the_command_with_a_compiled_model(folder):
    script = """
        from blocks import *
        model = torch.nn.Sequential(torch.nn.Linear(1024, 1024, False)).cuda()
        model = torch.compile(model, backend="aot_eager", fullgraph=True)
        model(block().view(-1, 1024)).sum().backward()
        assert torch._dynamo.utils.counters["frames"]["total"] <= 1
    """
    assert "at the peak: 4.2 MB parameter, 4.2 MB gradient" in memprof("--explain", write("job.py", script)).stderr
    if torch.__version__ >= "2.7":  # 2.6 calls no module here
        assert "Modules, in MB" in memprof("view", "job.py.memprof").stdout


def test_a_long_timeline_is_bounded_and_keeps_the_peak():
    with LineProfiler() as profiler:
        for step in range(20_000):
            torch.empty(100 + step % 7, device="cuda")
            if step == 12_345:
                block(3)  # A
    device = as_dict(profiler)["devices"]["cuda:0"]
    points = device["timeline"]["points"]
    highest = max(points, key=lambda point: point[1])
    assert 256 < len(points) <= 1025 and points == sorted(points)
    assert (highest[1], points[-1][1]) == (device["peak"], device["end"])
    assert device["timeline"]["places"][highest[3]]["lineno"] == line(profiler, "A")["lineno"]
    assert_invariants(profiler)


def test_an_optimizer_that_cannot_be_inspected_still_runs():
    class Odd(torch.optim.SGD):
        def step(self):
            self.state = [1]
            return "stepped"

    optimizer = Odd([block().requires_grad_()])
    with LineProfiler(explain=True) as profiler:
        result = optimizer.step()
    assert result == "stepped" and "could not be inspected" in as_dict(profiler)["warnings"][0]
    optimizer.state = {}
