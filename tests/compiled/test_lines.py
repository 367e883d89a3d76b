"""Compiled code's buffers are on the lines that they came from."""

import io

import pytest
import torch
from compiling import EXPECTED, IS_OLDEST_TORCH, JOB, everything, left_by, load, square
from support import U, as_dict, function_names, line, units, write

from line_memprof import LineProfiler, internals, origins
from line_memprof.api.results import Profile
from line_memprof.reports.diff import comparison, wording

pytestmark = pytest.mark.usefixtures("compiler")
INTERPRETS = pytest.mark.skipif(torch.__version__ < "2.11", reason="its aot_eager may generate no code")


def row(profile, tag):
    stream = io.StringIO()
    Profile(profile).print(stream)
    return next(one for one in stream.getvalue().splitlines() if f"  # {tag} " in one + " ")


def test_buffers_and_fused_lines():
    profile = everything(torch.compile(load(JOB)["work"]), square(), square())
    assert left_by(profile, EXPECTED) == EXPECTED and profile["warnings"] == []
    assert [units(profile, tag, "live") for tag in "ACDH"] == [1, 2, 0, 1]
    b, c = line(profile, "B"), line(profile, "C")
    assert b["fused"] and "fused" not in c and b["hits"] is c["hits"] is None and c["compiled"]
    assert [one["lineno"] for one in c["fused_with"]] == [b["lineno"]]
    assert row(profile, "B").split()[1] == "fused" and row(profile, "C").endswith(f"fused with line {b['lineno']}")
    # The line that calls the graph does not count them again.
    assert (
        sum(one["memory"]["cuda:0"]["net"] for one in profile["lines"] if one["function"] == "work" and one["memory"])
        == 4 * U
    )
    helper = next(path for path in profile["call_paths"] if path["function"] == "helper")
    caller = profile["call_paths"][helper["parent"]]
    assert caller["lineno"] == line(profile, "D")["lineno"] and caller["parent"] is None


@pytest.mark.parametrize("is_compiled_first", [False, True])
def test_named_targets(is_compiled_first):
    job, x = load(JOB), square()
    compiled = torch.compile(job["work"])
    if is_compiled_first:
        compiled(x, x.clone())
    profiler = LineProfiler(compiled, job["helper"])
    kept = [profiler.runcall(compiled, x, x.clone()) for _ in range(2)]
    assert left_by(profiler, EXPECTED) == {tag: 2 * size for tag, size in EXPECTED.items()}
    assert as_dict(profiler)["warnings"] == [] and function_names(profiler) == {"work", "helper"}
    assert (IS_OLDEST_TORCH and is_compiled_first) or line(profiler, "B")["fused"]


def test_a_target_that_is_added_later():
    job, x, w = load(JOB), square(), square()
    compiled, profiler = torch.compile(job["work"]), LineProfiler(job["work"])
    with profiler:
        first = compiled(x, w)
        profiler.add_function(job["helper"])
        second = compiled(x, w)
    assert [units(profiler, tag, "live") for tag in "DH"] == [1, 1]


def test_one_kernel_with_results_from_two_lines():
    source = """
        def work(x):
            a = x.sin()  # A
            b = x.cos().double()  # B
            return a, b
    """
    profile = everything(torch.compile(load(source)["work"]), square())
    assert left_by(profile, "AB") == ({"A": 1, "B": 2} if torch.__version__ >= "2.8" else {"A": 0, "B": 3})


@pytest.mark.parametrize("backend", ["eager", pytest.param("aot_eager", marks=INTERPRETS)])
def test_backends_that_do_not_fuse(backend):
    profile = everything(torch.compile(load(JOB)["work"], backend=backend), square(), square())
    assert [units(profile, tag, "allocated") for tag in "ABCDH"] == [1, 1, 3, 1, 1]
    assert profile["warnings"] == [] and not any(one.get("fused") for one in profile["lines"])


@pytest.mark.parametrize("is_named", [False, True])
def test_graph_breaks_and_a_helper_in_another_file(folder, monkeypatch, is_named):
    write(folder / "faraway.py", "def product(x, w):\n    return x @ w  # H\n")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(__import__("sys").modules, "faraway", raising=False)
    source = """
        import torch
        from faraway import product
        @torch.compiler.disable
        def plain(x):
            return x.double()  # P
        def work(x, w):
            a = x @ w  # A
            b = plain(a)  # B
            c = product(a, w)  # C
            print(end="")
            d = c @ w  # D
            return a, b, c, d
    """
    job, x, w = load(source), square(), square()
    compiled = torch.compile(job["work"])
    if is_named:
        with LineProfiler(job["work"], job["product"], job["plain"]) as profiler:
            kept = compiled(x, w)
    profile = as_dict(profiler) if is_named else everything(compiled, x, w)
    assert left_by(profile, "ABCDHP") == {"A": 1, "B": 2, "C": 1, "D": 1, "H": 1, "P": 2}
    assert (
        sum(net or 0 for key, rows in Profile(profile).timings.items() if key[2] == "work" for *_, net in rows) == 5 * U
    )
    assert function_names(profile) == {"work", "product", "plain"} and profile["warnings"] == []
    assert line(profile, "P")["hits"] == 1


def test_recompiles_and_dynamic_shapes():
    compiled, x, w = torch.compile(load(JOB)["work"]), square(), square()
    inputs = [x.repeat(count, 1) for count in (1, 2, 3)]
    torch._dynamo.utils.counters.clear()
    profile = everything(lambda: [compiled(one, w) for one in inputs], explain=True)
    assert left_by(profile, EXPECTED) == {tag: 6 * size for tag, size in EXPECTED.items()}
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 2
    largest = line(profile, "C")["tensors"][0]
    assert (largest["shape"], largest["dtype"], largest["bytes"]) == ([3072, 1024], "float64", 6 * U)
    assert largest["op"].startswith("fused(sin") and line(profile, "A")["tensors"][0]["op"] == "aten::mm"


TRAINING = """
    import torch
    from torch.utils.checkpoint import checkpoint
    def layer(x, w):
        y = x @ w  # A
        return y.sin()  # B
    def work(x, w, v, checkpoints):
        h = checkpoint(layer, x, w, use_reentrant=False) if checkpoints else layer(x, w)  # C
        return h @ v  # D
"""


@pytest.mark.parametrize("backend", ["inductor", pytest.param("aot_eager", marks=INTERPRETS)])
@pytest.mark.parametrize("checkpoints", [False, True])
def test_backward_bytes_and_kinds(backend, checkpoints):
    compiled, x, w, v = torch.compile(load(TRAINING)["work"], backend=backend), square(), square(True), square(True)

    def step():
        compiled(x, w, v, checkpoints).backward(x)  # S

    step()
    w.grad = v.grad = None
    profile = everything(step, explain=True)
    by_line = {tag: units(profile, tag, "backward") for tag in "ABCDS"}
    assert by_line["D"] in (1, 2) and by_line["C"] == by_line["A"] + by_line["B"]
    assert (
        by_line["S"]
        == by_line["C"] + by_line["D"]
        == units(profile, "S", "allocated") - sum(units(profile, tag, "allocated") for tag in "CD")
    )
    assert profile["devices"]["cuda:0"]["at_peak_kinds"]["activation"] >= U * (not checkpoints)
    assert profile["warnings"] == []


def test_a_buffer_that_the_graph_frees_is_a_temporary():
    source = """
        def work(x, w):
            wide = x @ w.repeat(1, 4)
            return wide @ wide.T
    """
    compiled, x, w = torch.compile(load(source)["work"]), square(), square()
    compiled(x, w)
    assert everything(compiled, x, w)["devices"]["cuda:0"]["at_peak_kinds"]["temporary"] == 8 * U


def test_blocks_that_are_compiled_one_by_one():
    source = """
        import torch
        class Block(torch.nn.Linear):
            def forward(self, x):
                return x @ self.weight  # A
        def work(blocks, x):
            first = blocks[0](x)  # B
            return first, blocks[1](first), blocks[2](x)  # C
    """
    job, x = load(source), square()
    blocks = [job["Block"](1024, 1024, device="cuda") for _ in range(3)]
    for block in blocks:
        block.compile()
    with torch.no_grad():
        profile = everything(job["work"], blocks, x)
    assert left_by(profile, "ABC") == {"A": 3, "B": 1, "C": 2} and line(profile, "B")["hits"] == 1


def test_the_difference_from_eager():
    work, x, w = load(JOB)["work"], square(), square()
    compiled = torch.compile(work)
    compiled(x, w)
    old, new = (Profile(everything(one, x, w)) for one in (work, compiled))
    (change,) = (one for one in comparison.compare("old", old, "new", new)["lines"] if one["source"].endswith("# B"))
    assert change["memory"]["at_peak"]["change"] == -U
    assert IS_OLDEST_TORCH or wording.place_of(change).endswith("(fused)")


def test_what_autotuning_allocates_is_named():
    source = """
        def work(x):
            x.mul_(3)  # each trial of a kernel that writes its input gets a copy of that
    """
    with torch._inductor.config.patch(force_disable_caches=True):
        profile = everything(torch.compile(load(source)["work"]), square().repeat(4, 1))
    shares = {one["name"]: one["bytes"] for one in profile["devices"]["cuda:0"]["at_peak_shares"]}
    assert shares["autotuning"] >= 4 * U and profile["findings"][0]["kind"] == "autotuning"


def test_compiled_kernels_read_unseen_so_nothing_is_called_idle():
    compiled, x = torch.compile(load("def work(x):\n    return x.sin()")["work"]), square()
    compiled(x)

    def job():
        source = x.clone()
        for _ in range(20):
            compiled(source)
            torch.ones(1, device="cuda", requires_grad=True).sum().backward()

    assert everything(job, explain=True)["findings"] == []


@pytest.mark.parametrize("how", ["a backend of its own", "moved internals"])
def test_a_graph_that_cannot_be_read_gets_a_warning(monkeypatch, how):
    def interpret(module, _):
        return lambda *inputs: torch.fx.Interpreter(module).run(*inputs)

    monkeypatch.setattr(internals, "INDUCTOR_GRAPHS_KEY", "moved")
    work = load(JOB)["work"]
    compiled, profiler = torch.compile(work, backend="inductor" if "moved" in how else interpret), LineProfiler(work)
    kept = profiler.runcall(compiled, square(), square())
    profile = as_dict(profiler)
    (warning,) = profile["warnings"]
    assert "work ran compiled" in warning and "TORCH_COMPILE_DISABLE=1" in warning
    first = next(one for one in profile["lines"] if one["source"].startswith("def work"))
    assert first["memory"]["cuda:0"]["live"] == 4 * U and "fused" not in line(profile, "B")


def test_the_profiler_keeps_no_compiled_code_alive():
    import gc
    import weakref

    work, x = load(JOB)["work"], square()
    profiler = LineProfiler(work)
    profiler.runcall(torch.compile(work, backend="eager"), x, x)
    rewritten = weakref.ref(torch._dynamo.eval_frame._debug_get_cache_entry_list(work.__code__)[0].code)
    torch._dynamo.reset()
    gc.collect()
    assert rewritten() is None and units(profiler, "A", "allocated") == 1


def test_a_compiled_module_has_the_name_that_it_has_in_eager_code(compiler):
    def names(wrap):
        model = wrap(torch.nn.Sequential(torch.nn.Identity()))
        outer = torch.nn.Sequential(wrap(torch.nn.Sequential(torch.nn.Identity())))
        modules = everything(lambda x: outer(model(x + 1)), square(), explain=True)["modules"]
        return [(one["name"], one["type"]) for one in modules if one["type"] != "Identity"]

    assert names(lambda module: torch.compile(module, backend="eager")) == names(lambda module: module) != []


def test_the_compiler_never_traces_our_code(compiler):
    model = torch.compile(torch.nn.Sequential(torch.nn.Sequential(torch.nn.Tanh())), backend="eager")
    everything(lambda x: model(x), square(), explain=True)
    traced = [code.co_filename for code in torch._dynamo.utils.orig_code_map.values.values()]
    assert traced and not [name for name in traced if origins.is_ours(name)]


@pytest.mark.parametrize("backend", ["inductor", pytest.param("aot_eager", marks=INTERPRETS)])
def test_phases_are_right_when_compiled_functions_call_the_model_and_the_optimizer(compiler, backend):
    torch._dynamo.reset()
    model, x = torch.nn.Sequential(torch.nn.Linear(1024, 1024, bias=False), torch.nn.Tanh()).cuda(), square()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loss_of = torch.compile(lambda x: model(x).sum(), backend=backend)
    step = torch.compile(lambda: optimizer.step(), backend=backend)

    def train():
        for _ in range(2):
            loss_of(x.repeat(16, 1)).backward()
            step()

    device = everything(train)["devices"]["cuda:0"]
    phases = device["phases"]
    assert "inference" not in phases and max(device["timeline"]["steps"]) >= 1
    assert phases["forward"] - device["start"] >= 2**27
