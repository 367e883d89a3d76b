"""The DoRA example, and the fused layer's memory. Under the dry run its kernels are compiled for the card, too."""

import re
import sys

import pytest
import torch
from support import ROOT, as_dict

from line_memprof import LineProfiler

pytest.importorskip("triton", minversion="3.4")
for package in ("peft", "bitsandbytes"):
    pytest.importorskip(package)
sys.path += [str(ROOT / "examples"), str(ROOT / "benchmarks")]
import dora  # noqa: E402
from dora_accuracy import Case, base_layer  # noqa: E402
from fused_dora import DoraLinear  # noqa: E402
from fused_dora.norm import row_norm  # noqa: E402

HIDDEN, MLP = 2048, 4096
DENSE = HIDDEN * MLP * 4  # a weight in float32


def extra_peak(work):
    work()
    with LineProfiler(work) as profiler:
        work()
    device = as_dict(profiler)["devices"]["cuda:0"]
    return device["peak"] - device["start"]


def test_each_form_has_its_tables_and_its_conclusion(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["dora.py", f"--hidden={HIDDEN}", f"--mlp={MLP}", "--tokens=128"])
    dora.main()
    tables, conclusions = capsys.readouterr().out.split("===== What the tables show =====")
    for function in ("FaultyDora.forward", "CastDora.forward", "DoraLinearLayer.forward", "DoraFunction.backward"):
        assert f"Function: {function}" in tables
    rows = {row.split(":")[0]: row for row in conclusions.splitlines() if "a step takes" in row}
    taken = {form: float(row.split()[4]) * 1e6 for form, row in rows.items()}
    assert ["torch.float32" in row for row in rows.values()] == [True, False, False, False]
    assert taken["faulty"] - taken["cast"] >= DENSE
    assert min(taken["cast"], taken["peft"]) > 3 * DENSE > 12 * taken["fused"]


def test_the_faulty_form_upcasts_the_second_weight():
    with LineProfiler(dora.FaultyDora.forward) as profiler:
        dora.run_faulty(HIDDEN, MLP, tokens=128)
    (upcast,) = [line for line in as_dict(profiler)["lines"] if "weight.to(x.dtype)" in line["source"]]
    assert (upcast["hits"], upcast["memory"]["cuda:0"]["allocated"]) == (2, DENSE)


@pytest.mark.parametrize("rank, most", [(16, 4e6), (384, 64e6)])
def test_the_norm_builds_no_dense_matrix(rank, most):
    shapes = (28672, 8192), (rank, 8192), (28672, rank)
    weight, a, b = (torch.empty(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes)
    assert 0 < extra_peak(lambda: row_norm(weight, a, b, 2.0)) <= most


@pytest.mark.parametrize("nf4, most", [(False, 240e6), (True, 400e6)])  # the weight is 470 MB in bf16
def test_a_step_builds_no_dense_matrix(nf4, most):
    layer = DoraLinear(base_layer(Case(inputs=8192, outputs=28672, nf4=nf4), "cuda"), rank=16)
    x = torch.randn(1024, 8192, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    grad = torch.randn(1024, 28672, device="cuda", dtype=torch.bfloat16)
    assert grad.nbytes < extra_peak(lambda: layer(x).backward(grad)) <= most


def test_a_remembered_launch_is_the_one_that_triton_would_make(monkeypatch):
    from fused_dora import launching
    from triton.backends.nvidia.driver import CudaLauncher

    launches, plain = [], CudaLauncher.__call__

    def note(launcher, *arguments):
        shown = [one.data_ptr() if isinstance(one, torch.Tensor) else one for one in arguments]
        launches.append((launcher, *shown[:6], *shown[9:]))  # the three between are for Triton's hooks
        return plain(launcher, *arguments)

    def steps():
        launches.clear()
        layer.zero_grad()  # so that each run's tensors get the same addresses
        for tokens, offset in [(32, 0), (32, 1), (1, 0), (32, 0)]:  # Triton compiles apart for alignment, and for 1
            room = torch.empty(tokens * 64 + offset, device="cuda", dtype=torch.bfloat16)
            layer(room[offset:].view(tokens, 64)).sum().backward()
        return list(launches)

    def through_triton(launch, *tensors, plain_call=launching.Launch.__call__):
        launch._compiled.clear()
        plain_call(launch, *tensors)

    monkeypatch.setattr(CudaLauncher, "__call__", note)
    layer = DoraLinear(base_layer(Case(inputs=64, outputs=64), "cuda"), rank=16, dtype=torch.float32)
    steps()
    remembered = steps()
    monkeypatch.setattr(launching.Launch, "__call__", through_triton)
    assert len(remembered) > 12 and remembered == steps()


def test_a_layer_on_the_cpu_is_refused():
    with pytest.raises(ValueError, match=r"Call \.cuda\(\)"):
        DoraLinear(torch.nn.Linear(8, 8), rank=2)


def test_the_layer_needs_only_torch_and_triton():
    files = list((ROOT / "examples").glob("fused_dora/*.py"))
    imported = {name for file in files for name in re.findall(r"^ *(?:from|import) (\w+)", file.read_text(), re.M)}
    assert imported - sys.stdlib_module_names == {"torch", "triton"}


def test_the_faulty_form_gets_an_upcast_finding():
    with LineProfiler(dora.FaultyDora, explain=True) as profiler:
        dora.run_faulty()
    profile = as_dict(profiler)
    sources = {one["lineno"]: one["source"] for one in profile["lines"]}
    upcasts = [one for one in profile["findings"] if one["kind"] == "upcast"]
    assert any(one["bytes"] >= 8192 * 28672 * 4 and "weight" in sources[one["lineno"]] for one in upcasts)
