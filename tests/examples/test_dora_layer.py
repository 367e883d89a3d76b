"""The fused DoRA layer's values: on a real GPU, or on CPU tensors in Triton's interpreter."""

import copy
import sys

import pytest
import torch
from support import ROOT, python
from torch import nn

from line_memprof import dry_run

pytest.importorskip("triton", minversion="3.4")
for package in ("peft", "bitsandbytes"):
    pytest.importorskip(package)
sys.path += [str(ROOT / "examples"), str(ROOT / "benchmarks")]
from dora_accuracy import Case, errors, peft_layer  # noqa: E402
from fused_dora import DoraLinear  # noqa: E402
from fused_dora import weights as dora_weights  # noqa: E402
from fused_dora.norm import row_norm  # noqa: E402
from fused_dora.tiles import INTERPRETED  # noqa: E402

DEVICE = "cpu" if INTERPRETED else "cuda"
BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
ODD = {"inputs": 75, "outputs": 139, "rank": 5, "tokens": 41}
computed = pytest.mark.skipif(dry_run.is_active() and DEVICE == "cuda", reason="runs in the interpreter instead")


@pytest.mark.skipif(not dry_run.is_active() or DEVICE == "cpu", reason="the other tests compute values here")
def test_this_file_in_the_interpreter():
    """Triton chooses the interpreter when it is imported, so that takes another process."""
    variables = {"TRITON_INTERPRET": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OMP_NUM_THREADS": "1"}
    variables["TORCHDYNAMO_DISABLE"] = "1"  # bitsandbytes would compile its CPU operators
    summary = python("-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, env=variables).stdout.splitlines()[-1]
    assert int(summary.split(" passed")[0]) >= 30


@pytest.fixture(autouse=True)
def faithful_interpreter(monkeypatch):
    """The interpreter truncates to bfloat16 where a GPU rounds, and its tl.dot takes bfloat16 bits for integers."""
    torch.manual_seed(0)
    if DEVICE != "cpu":
        return
    import triton.language as tl
    from triton.runtime import interpreter

    builder, handle = interpreter.InterpreterBuilder, interpreter.TensorHandle
    plain_cast, plain_dot, plain_patch = builder.cast_impl, builder.create_dot, interpreter._patch_lang_tensor

    def cast(self, source, to):
        if (source.dtype.scalar, to.scalar) == (tl.float32, tl.bfloat16):
            return handle(torch.tensor(source.data).bfloat16().view(torch.uint16).numpy(), tl.bfloat16)
        if (source.dtype.scalar, to.scalar) == (tl.bfloat16, tl.float32):
            return handle(torch.tensor(source.data).view(BF16).float().numpy(), tl.float32)
        return plain_cast(self, source, to)

    def patch_tensor(tensor, *rest):  # in Triton 3.6, range() over an argument fails on a recent NumPy
        plain_patch(tensor, *rest)
        tensor.__index__ = lambda self: int(self.handle.data.item())

    def call(self, *arguments, plain_call=interpreter.InterpretedFunction.__call__, **options):
        """Spares our helpers the patching of triton.language that the launch has done: it takes most of the time."""
        if self.fn.__module__.startswith("fused_dora."):
            return self.rewrite()(*arguments, **options)
        return plain_call(self, *arguments, **options)

    monkeypatch.setattr(interpreter.InterpretedFunction, "__call__", call)
    monkeypatch.setattr(builder, "cast_impl", cast)
    monkeypatch.setattr(interpreter, "_patch_lang_tensor", patch_tensor)
    monkeypatch.setattr(
        builder,
        "create_dot",
        lambda self, a, b, *rest: plain_dot(self, cast(self, a, tl.float32), cast(self, b, tl.float32), *rest),
    )


def trained(dtype=FP32, **options):
    return DoraLinear.from_peft(peft_layer(Case(dtype, **{**ODD, **options}), DEVICE))


def random(*shape, dtype=FP32):
    return torch.randn(*shape, device=DEVICE, dtype=dtype)


def results(layer, x, grad=None):
    x = x.detach().requires_grad_()
    out = layer(x)
    grad = torch.ones(out.shape, device=DEVICE, dtype=out.dtype) if grad is None else grad
    return [out, *torch.autograd.grad(out, (x, layer.lora_a, layer.lora_b, layer.magnitude), grad)]


@computed
@pytest.mark.parametrize(
    "case",
    [
        *(
            Case(dtype, adapter_dtype, bias=extras, dropout=0.2 * extras, **ODD)
            for dtype, adapter_dtype in ((BF16, None), (FP16, None), (FP32, None), (BF16, FP32), (FP16, FP32))
            for extras in (False, True)
        ),
        Case(inputs=128, outputs=256, rank=16, tokens=64, bias=True),
        Case(inputs=96, outputs=150, rank=140, tokens=40),
        Case(inputs=4200, outputs=20, rank=16, tokens=20),  # the norm's sum is split
        Case(inputs=24, outputs=20, rank=40, tokens=1100),  # the gradients' sums are split,
        Case(FP32, inputs=40, outputs=70, rank=70, tokens=40),
        Case(FP32, inputs=7, outputs=3, rank=1, tokens=1, bias=True),
        Case(nf4=True, inputs=320, outputs=300, rank=12, tokens=33, bias=True),
        Case(BF16, FP32, nf4=True, inputs=320, outputs=300, rank=12, tokens=33, dropout=0.2),
        Case(FP16, nf4=True, inputs=280, outputs=264, rank=12, tokens=33, dropout=0.2),
    ],
    ids=str,
)
def test_no_further_from_float64_than_peft(case, monkeypatch):
    monkeypatch.setattr(dora_weights, "SLAB_ELEMENTS", 1)  # the smallest slabs, so that there are several
    for name, (ours, theirs) in errors(case, DEVICE).items():
        # Where both make the same roundings, chance decides which is nearer.
        assert ours <= max(1.05 * theirs, 4 * torch.finfo(FP32).eps), name
        assert ours < 4 * torch.finfo(case.dtype).eps, name


@computed
@pytest.mark.parametrize(
    "shape, blocksize, nested, kind, storage",
    [
        ((300, 320), 64, True, "nf4", torch.uint8),
        ((18, 267), 64, False, "nf4", torch.uint8),
        ((24, 270), 128, True, "fp4", torch.uint8),
        ((16, 1024), 512, False, "nf4", BF16),
    ],
)
def test_slabs_hold_what_bitsandbytes_dequantizes(shape, blocksize, nested, kind, storage, monkeypatch):
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    monkeypatch.setattr(dora_weights, "SLAB_ELEMENTS", 1)
    packed, state = quantize_4bit(
        random(*shape), blocksize=blocksize, compress_statistics=nested, quant_type=kind, quant_storage=storage
    )
    for axis in (0, 1):
        found = torch.cat([slab.clone() for _, slab in dora_weights.slabs(packed, state, FP32, axis)], axis)
        torch.testing.assert_close(found, dequantize_4bit(packed, state), rtol=1e-4, atol=1e-6)


@computed
@pytest.mark.parametrize("dtype, rank, inputs", [(BF16, 3, 333), (BF16, 65, 2100), (FP16, 90, 100), (FP32, 40, 100)])
def test_the_norm_of_strided_matrices(dtype, rank, inputs):
    weight, a, b = (
        random(inputs, 70, dtype=dtype).T,
        random(rank, 2 * inputs, dtype=dtype)[:, ::2],
        random(rank, 70, dtype=dtype).T,
    )
    expected = (weight.double() + 0.3 * b.double() @ a.double()).norm(dim=1)
    torch.testing.assert_close(row_norm(weight, a, b, 0.3).double(), expected, rtol=1e-5, atol=0)


@computed
def test_a_new_layer_gives_what_its_base_gives_even_with_a_row_of_zeros():
    base, x = nn.Linear(50, 30, device=DEVICE), random(2, 3, 50)
    base.weight.data[7] = 0
    out, *gradients = results(DoraLinear(base, rank=4), x)
    torch.testing.assert_close(out, base(x))
    assert all(gradient.isfinite().all() for gradient in gradients)


@computed
def test_it_learns():
    layer, x = DoraLinear(nn.Linear(16, 16, device=DEVICE), rank=2, alpha=4), random(16, 16)
    target, frozen = 1.5 * layer.base(x), layer.base.weight.clone()
    optimizer, losses = torch.optim.Adam(layer.parameters(), lr=0.03), []
    for _ in range(10):
        losses.append(nn.functional.mse_loss(layer(x), target))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 4 and torch.equal(layer.base.weight, frozen)


@computed
def test_strided_inputs_and_gradients():
    layer, x = trained(), random(75, 9).T
    broadcast = torch.ones((), device=DEVICE).expand(9, 139)  # what sum() sends back
    torch.testing.assert_close(results(layer, x, broadcast), results(layer, x.contiguous()))


@computed
def test_a_batch_gives_what_its_rows_give_and_may_be_changed_in_place():
    layer, x, grad = trained(), random(3, 2, 75).transpose(0, 1), random(2, 3, 139)
    batched, flat = results(layer, x, grad), results(layer, x.reshape(6, 75), grad.view(6, 139))
    torch.testing.assert_close([one.flatten() for one in batched], [one.flatten() for one in flat])
    assert layer(x).relu_().min() >= 0 and layer(x[0, 0]).shape == (139,)


@computed
def test_no_tokens():
    out, grad_x, *gradients = results(trained(), random(2, 0, 75))
    assert out.shape == (2, 0, 139) and grad_x.shape == (2, 0, 75)
    assert not any(gradient.any() for gradient in gradients)


@computed
def test_inference_has_no_dropout_and_the_same_values():
    layer, x = trained(dropout=0.5, bias=True).eval(), random(9, 75)
    with torch.inference_mode():
        out = layer(x)
    assert torch.equal(out, layer(x)) and not torch.allclose(out, layer.train()(x))


@computed
def test_checkpointing_replays_the_dropout():
    layer, x = trained(dropout=0.5), random(9, 75)
    gradients = []
    for forward in (layer, lambda x: torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False)):
        torch.manual_seed(1)
        gradients.append(torch.autograd.grad(forward(x).relu_().sum(), (layer.lora_a, layer.magnitude)))
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


@computed
def test_a_trained_bias():
    layer, grad = trained(bias=True), random(9, 139)
    layer.base.bias.requires_grad_()
    layer(random(9, 75)).backward(grad)
    torch.testing.assert_close(layer.base.bias.grad, grad.sum(0))


@computed
def test_autocast():
    layer, x = trained(), random(9, 75)
    halved = copy.deepcopy(layer)
    halved.base.bfloat16()
    with torch.autocast(DEVICE, BF16):
        out = layer(x)
    assert out.dtype == BF16 and torch.equal(out, halved(x.bfloat16()))
    assert torch.equal(torch.autograd.grad(out.sum(), layer.lora_b)[0], results(halved, x.bfloat16())[3])


@pytest.mark.real_gpu
def test_inside_a_compiled_model():
    layer, x = trained(BF16), random(9, 75, dtype=BF16)
    torch.testing.assert_close(results(torch.compile(layer), x), results(layer, x))


@pytest.mark.real_gpu
def test_a_weight_of_more_than_2_to_the_31_elements():
    weight, a, b = (
        random(2**16 + 64, 2**15, dtype=BF16),
        random(16, 2**15, dtype=BF16),
        random(2**16 + 64, 16, dtype=BF16),
    )
    expected = (weight[-64:].double() + 0.1 * b[-64:].double() @ a.double()).norm(dim=1)
    torch.testing.assert_close(row_norm(weight, a, b, 0.1)[-64:].double(), expected, rtol=1e-4, atol=0)


@computed
def test_refusals():
    base = nn.Linear(8, 8, device=DEVICE)
    layer, integers = DoraLinear(base, 2), nn.Linear(8, 8, device=DEVICE).requires_grad_(False)
    integers.weight.data = integers.weight.to(torch.int8)
    for remedy, attempt in {
        "nn.Linear": lambda: DoraLinear(nn.Embedding(8, 8), 2),
        "rank of 1 or more": lambda: DoraLinear(base, 0),
        "under 1": lambda: DoraLinear(base, 2, dropout=1.0),
        "adapter must be": lambda: DoraLinear(base, 2, dtype=torch.float64),
        "or 4-bit": lambda: DoraLinear(integers, 2),
        "use_dora=True": lambda: DoraLinear.from_peft(peft_layer(Case(**ODD), DEVICE, use_dora=False)),
        r"shape \[\.\.\., 8\]": lambda: layer(random(2, 16)),
        "Cast the torch.float16 input": lambda: layer(random(2, 8, dtype=FP16)),
        "rank x inputs": lambda: row_norm(random(8, 8), random(2, 8), random(8, 3), 1.0),
        "create_graph": lambda: torch.autograd.grad(layer(random(2, 8)).sum(), layer.lora_b, create_graph=True),
        "Freeze it": lambda: layer.requires_grad_()(random(2, 8)),
    }.items():
        with pytest.raises((TypeError, ValueError, RuntimeError), match=remedy):
            attempt()
