"""Each remedy's patch, on a training loop that is written by hand. `result` is real where the tensors are small."""

import gc
from pathlib import Path

import pytest
import torch
from proving import START, apply, proposals, prove, run
from support import as_dict, memprof, write

from line_memprof import dry_run, load_stats, remedies

pytestmark = pytest.mark.usefixtures("folder")

TRAINS = """
        for _ in range(3):
            b.zero_grad()
            c = a(rows({rows}, {width})).square().mean()
            c.backward()
            b.step()
        result = round(c.item(), 4)
"""


def test_no_grad():
    script = """
        a, b = stack(12), stack(1)
        c = torch.optim.SGD(b.parameters(), 0.1)
        for _ in range(3):
            d = a(rows(4096)).detach()
            (b(d) - d).sum().backward()
            c.step()
    """
    _, before, after = prove(script, "no_grad", saves=0.5)
    assert before.remedies("unused_graph") and not after.remedies("unused_graph")


@pytest.mark.parametrize(
    ("saving", "loading"),
    [
        ("torch.save(b, 'w')", "torch.load('w', 'cuda')"),
        ("files.save_file(b, 'w')", "files.load_file('w', device='cuda')"),
    ],
)
def test_map_location(saving, loading):
    pytest.importorskip("safetensors")
    script = f"""
        import safetensors.torch as files
        a = stack(4, 1024)
        b = a.state_dict()
        {saving}
        c = {loading}
        a.load_state_dict(c)
    """
    prove(script, "map_location", saves=0.4)


def test_del_only_what_is_never_read_again():
    script = """
        a = rows(4096)
        b = rows(8192)
        result = len(b)
        rows(16384)
        result += len(a)
    """
    assert len(run(script).proposals("del")) == 1
    prove(script, "del", saves=0.25)


def test_zero_grad():
    script = """
        a = stack(4, 1024)
        b = torch.optim.SGD(a.parameters(), 0.1, foreach=False)
        for _ in range(3):
            c = a(rows(1, 1024)).sum() + rows(16384, 1024).sum()
            b.zero_grad()
            c.backward()
            b.step()
    """
    prove(script, "zero_grad", saves=0.2)


@pytest.mark.parametrize(
    ("optimizer", "name", "words"),
    [
        ("AdamW(a.parameters(), foreach=True)", "fused_optimizer", "fused=True"),
        ("RMSprop(a.parameters())", "no_foreach", "foreach=False"),
    ],
)
def test_an_optimizers_step(optimizer, name, words):
    script = f"""
        a = stack(4, 1024)
        b = torch.optim.{optimizer}""" + TRAINS.format(rows=1, width=1024)
    _, before, after = prove(script, name, saves=0.1)
    (remedy,) = before.remedies("optimizer")
    assert words in remedy and after.proposals(name) == []


def test_an_optimizer_with_no_such_option_is_offered_none():
    script = """
        a = stack(1, 2048)
        b = torch.optim.Adafactor(a.parameters())""" + TRAINS.format(rows=1, width=2048)
    job = run(script)
    assert job.remedies("optimizer") == [""] and job.proposals("fused_optimizer") == job.proposals("no_foreach") == []


def test_eight_bit_optimizer():
    pytest.importorskip("bitsandbytes")
    script = """
        a = stack(4, 1024)
        b = torch.optim.AdamW(a.parameters(), fused=True)""" + TRAINS.format(rows=1, width=1024)
    kind, *_ = prove(script, "8bit_optimizer", saves=0.3)
    assert kind.effect


def test_adam_with_weight_decay_is_not_given_another_kind_of_decay():
    pytest.importorskip("bitsandbytes")
    script = """
        a = stack(4, 1024)
        b = torch.optim.Adam(a.parameters(), weight_decay=0.1)""" + TRAINS.format(rows=1, width=1024)
    assert [type(proposal).__name__ for proposal in run(script).proposals("8bit_optimizer")] == ["Untried"]


def test_no_grad_is_not_offered_for_a_loss_that_joins_later():
    script = """
        a, b = stack(12), stack(1)
        for c in range(6):
            d = a(rows(4096)).sum()
            (b(rows(4096)).sum() + (d if c > 3 else 0)).backward()
    """
    job = run(script)
    assert job.proposals("no_grad") == [] and "set_grad_enabled" in job.remedies("unused_graph")[0]


def test_bf16_autocast():
    script = """
        a = stack(8)
        b = torch.optim.SGD(a.parameters(), 0.1)""" + TRAINS.format(rows=16384, width=256)
    kind, _, after = prove(script, "bf16_autocast", saves=0.25)
    assert kind.effect and after.proposals("bf16_autocast") == []


def test_bucket_views():
    script = """
        a = nn.parallel.DistributedDataParallel(stack(4, 1024), bucket_cap_mb=1)
        b = torch.optim.SGD(a.parameters(), 0.1, fused=True)""" + TRAINS.format(rows=1, width=1024)
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        before = run(script.replace("zero_grad()", "zero_grad(set_to_none=False)").replace("range(3)", "range(4)"))
        apply(*before.proposals("gradient_as_bucket_view"))
        after = run()
    finally:
        torch.distributed.destroy_process_group()
    ends = [job.profile.document["devices"]["cuda:0"] for job in (before, after)]
    assert ends[1]["phases"]["optimizer"] - ends[1]["start"] < 0.8 * (ends[0]["phases"]["optimizer"] - ends[0]["start"])
    assert after.proposals("gradient_as_bucket_view") == after.remedies("ddp_buckets") == []


BLOCKS = """
        import collections, functools, itertools, logging, random, numpy
        SEEN, COUNTS, TALLY = [], type("C", (), {{}})(), numpy.zeros(3)
        COUNTS.calls, LOG, TICKS, TOTAL = 0, logging.getLogger("job"), itertools.count(), 0
        NOISE, DRAWS = torch.Generator("cuda"), numpy.random.default_rng(0)
        def hooked(layer, hook):
            layer.register_forward_hook(hook)
            return layer
        @torch.no_grad()
        def helper():
            return (lambda: deeper())()
        def deeper():
            global TOTAL
            TOTAL += 1
        class A(nn.Module):
            def __init__(self):
                super().__init__()
                self.a, self.b, self.c = nn.Linear(32, 256), {layer}, nn.Linear(256, 32)
                self.register_buffer("table", torch.zeros(4))
            def forward(self, x):
                {statement}
                return x + self.c(self.b(self.a(x)).tanh())
        class B(nn.Module):
            def __init__(self):
                super().__init__()
                self.config, self.d = {{"layers": 12}}, nn.ModuleList(A() for _ in range(12))
            def set_grad_checkpointing(self, on=True):
                self.ignored = on
            def forward(self, x):
                for e in self.d:
                    x = e(x)
                return x
        a = B().cuda()
        b = torch.optim.SGD(a.parameters(), 0.001)"""


def blocks_with(layer, statement):
    """The model's own switch does nothing, and its `config` is no library's."""
    return BLOCKS.format(layer=layer, statement=statement) + TRAINS.format(rows=8192, width=32)


@pytest.mark.parametrize(
    ("layer", "stateful"),
    [
        ("nn.Identity()", None),
        ("nn.BatchNorm1d(256)", "BatchNorm1d"),
        ("nn.utils.spectral_norm(nn.Linear(256, 256))", "Linear"),
    ],
)
def test_a_profile_warns_of_blocks_that_change_their_buffers(layer, stateful):
    kind, before, _ = prove(blocks_with(layer, "pass"), "checkpointing", saves=0.4, which=-1)
    assert (kind.effect or "") in before.remedies("activations")[0]
    assert kind.effect == (stateful and f"the state of {stateful} moves twice a step")


@pytest.mark.parametrize(
    ("layer", "statement", "stateful"),
    [
        ("nn.Identity()", "self.width = x.shape[1]", None),  # only the first pass changes it
        ("nn.BatchNorm1d(256)", "pass", "BatchNorm1d"),
        ("nn.utils.spectral_norm(nn.Linear(256, 256))", "pass", "Linear"),
        ("nn.Identity()", "vars(self).setdefault('seen', []).append(1)", "A"),
        ("nn.Dropout()", "LOG.debug('%s', len(SEEN) + COUNTS.calls + TOTAL)", None),
        ("hooked(nn.Identity(), lambda *_: None)", "self.sizes = [x.shape, 0.5 * len(x)]", None),  # the same each time
        ("nn.Identity()", "self.table = self.table + 1", "A"),
        ("nn.Identity()", "self.calls = getattr(self, 'calls', 0) + 1", "A"),
        ("nn.Identity()", "self.table.data.add_(1)", "A" if dry_run.is_active() else None),
        ("nn.Identity()", "vars(self).setdefault('seen', collections.UserList()).append(1)", "A"),
        ("nn.Identity()", "A.calls = getattr(A, 'calls', 0) + 1", "A"),
        ("nn.Identity()", "SEEN.append(1)", "SEEN"),
        ("nn.Identity()", "COUNTS.calls += 1", "COUNTS"),
        ("nn.Identity()", "TALLY[1] += 1", "TALLY"),
        ("nn.Identity()", "next(TICKS)", "TICKS"),
        ("nn.Identity()", "helper()", "TOTAL"),
        ("nn.Identity()", "torch.randn(4, device='cuda', generator=NOISE)", "NOISE"),
        ("nn.Identity()", "DRAWS.random()", "DRAWS"),
        ("nn.Identity()", "random.random()", "Python's random generator"),
        ("nn.Identity()", "numpy.random.rand()", "NumPy's random generator"),
        ("hooked(nn.Identity(), functools.partial(lambda *_: SEEN.append(1), 0))", "pass", "SEEN"),
    ],
)
def test_checkpointing_blocks_is_exact_unless_they_change_state(monkeypatch, layer, statement, stateful):
    monkeypatch.setenv(dry_run.STATE_VARIABLE, "1")
    kind, before, _ = prove(blocks_with(layer, statement), "checkpointing", saves=0.4, which=-1)
    assert (kind.effect or "") in before.remedies("activations")[0]
    assert kind.effect == (stateful and f"the state of {stateful} moves twice a step")


def test_reading_state_keeps_none_of_the_programs_tensors(monkeypatch):
    monkeypatch.setenv(dry_run.STATE_VARIABLE, "1")
    levels = []
    for _ in range(2):
        run(blocks_with("nn.Identity()", "pass"))
        gc.collect()
        levels.append(torch.cuda.memory_allocated())
    assert levels[0] == levels[1]


def test_state_that_is_passed_in_and_changes_only_after_a_warm_up(monkeypatch):
    monkeypatch.setenv(dry_run.STATE_VARIABLE, "1")
    script = """
        class A(nn.Sequential):
            def forward(self, x, step, totals):
                totals["x"] += step == 6
                return super().forward(x)
        class B(nn.ModuleList):
            def forward(self, x, *more):
                for e in self:
                    x = e(x, *more)
                return x
        a, b = B(A(nn.Linear(32, 32), nn.Tanh()) for _ in range(4)).cuda(), {"x": 0}
        for c in range(9):
            a(rows(4096, 32), c, b).sum().backward()"""
    assert "its arguments" in run(script).proposals("checkpointing")[-1].kind.effect


@pytest.mark.parametrize("loop", ["for e in self.d:", "for f, e in enumerate(self.d):"])
def test_checkpointing_only_the_first_blocks(loop):
    script = BLOCKS.format(layer="nn.Identity()", statement="pass").replace("for e in self.d:", loop)
    script += TRAINS.format(rows=256, width=32)
    _, before, after = prove(script, "checkpointing", saves=0.15, which=-1, form=3)
    assert after.peak > 0.6 * before.peak


def test_checkpointing_only_the_start_of_a_sequence():
    script = """
        a = stack(12, 16)
        b = torch.optim.SGD(a.parameters(), 0.1)""" + TRAINS.format(rows=4096, width=16)
    _, before, after = prove(script, "checkpointing", saves=0.1, form=5)
    assert after.peak > 0.6 * before.peak


def test_float16_comes_with_a_scaled_loss(monkeypatch):
    monkeypatch.setattr(remedies.Evidence, "has_bfloat16", False)
    script = """
        a = stack(8, 16)
        b = torch.optim.SGD(a.parameters(), 0.1)""" + TRAINS.format(rows=4096, width=16)
    clipping = script.replace("b.step()", "nn.utils.clip_grad_norm_(a.parameters(), 0.1)\n            b.step()")
    _, before, after = prove(clipping, "fp16_autocast", saves=0.25)
    assert after.result == pytest.approx(before.result, rel=0.01) and "unscale_(b)" in Path("job.py").read_text()
    assert run(script.replace("b.step()", "print(a[0][0].bias.grad); b.step()")).proposals("fp16_autocast") == []


LOSS = """
        class A(nn.Module):
            def __init__(self):
                super().__init__()
                self.a = {head}
            def forward(self, x):
                d = self.a(x)
                return nn.functional.cross_entropy(d.view(-1, d.size(-1)), torch.arange(64, device="cuda"))
        a = A().cuda()
        b = torch.optim.SGD(a.parameters(), 0.1)""" + TRAINS.format(rows=64, width=4)


@pytest.mark.skipif(not hasattr(torch.nn, "LinearCrossEntropyOptions"), reason="it came with torch 2.14")
def test_a_chunked_loss_for_a_plain_head():
    prove(LOSS.format(head="nn.Linear(4, 1000)"), "chunked_loss", saves=0.5, explain=True)
    capped = LOSS.format(head="type('B', (nn.Linear,), {})(4, 1000)")
    assert run(capped, explain=True).proposals("chunked_loss") == []


def test_an_inference_batch_is_split_at_the_call():
    script = """
        # On torch 2.6, a bias takes a workspace that is larger than these tensors.
        a = nn.Sequential(nn.Linear(2, 256, bias=False), nn.Tanh(), nn.Linear(256, 1, bias=False)).cuda()
        b = torch.randn(250, 2).cuda()
        with torch.no_grad():
            result = a(b).sum().item()
    """
    _, before, after = prove(script, "split_batch", saves=0.4)
    assert after.result == pytest.approx(before.result, rel=1e-5)


def test_checkpointing_a_sequence():
    script = """
        a = nn.Sequential(*[layer for _ in range(16) for layer in (nn.Linear(16, 16), nn.Tanh())]).cuda()
        b = torch.optim.SGD(a.parameters(), 0.1)""" + TRAINS.format(rows=4096, width=16)
    _, before, _ = prove(script, "checkpointing", saves=0.3)
    assert before.result > 0


def test_expandable_segments():
    script = """
        for size in range(1, 9):
            a = None
            a = rows(size * 20_000)
    """
    memprof(write("job.py", START + script))
    before = load_stats("job.py.memprof")
    apply(*proposals(before, "expandable_segments"))
    memprof("job.py")
    after = load_stats("job.py.memprof")
    assert (
        2 * as_dict(after)["devices"]["cuda:0"]["peak_reserved"] < as_dict(before)["devices"]["cuda:0"]["peak_reserved"]
    )
    assert proposals(after, "expandable_segments") == []
