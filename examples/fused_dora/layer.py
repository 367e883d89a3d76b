"""A trainable DoRA layer on fused kernels. To use it elsewhere, copy this folder.

    layer = DoraLinear(model.up_proj, rank=16, alpha=32)

It computes what PEFT's DoRA does: x (g (W + sBA))^T + bias, where g is the magnitude over the row norm of W + sBA.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn

from .norm import row_norm, row_norm_on_current_device
from .scale import scale_and_add, scale_and_add_backward
from .tiles import INTERPRETED, product
from .weights import slabs

DTYPES = (torch.bfloat16, torch.float16, torch.float32)


class DoraLinear(nn.Module):
    """Freezes `base` and trains `lora_a`, `lora_b` and `magnitude`. The output has the input's dtype.

    Args:
        base: An `nn.Linear` or a bitsandbytes `Linear4bit`, already on its GPU.
        rank: The rank of the update BA.
        alpha: The update is scaled by alpha / rank. By default that is 1.
        dropout: In training, the share of inputs that the adapter does not see.
        dtype: That of A and B; by default the weight's. The magnitude is float32.
    """

    def __init__(
        self,
        base: nn.Linear,
        rank: int,
        alpha: float | None = None,
        dropout: float = 0.0,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(base, nn.Linear):
            raise TypeError(f"The base must be an nn.Linear or a Linear4bit, not a {type(base).__name__}.")
        if rank < 1 or not 0 <= dropout < 1:
            raise ValueError(f"Give a rank of 1 or more and a dropout from 0 to under 1, not {rank} and {dropout}.")
        state = _checked_quant_state(base.weight)
        weight_dtype = state.dtype if state else base.weight.dtype
        if dtype not in (None, *DTYPES):
            raise TypeError(f"The adapter must be bfloat16, float16 or float32, not {dtype}.")

        self.base = base.requires_grad_(False)
        self.scaling = 1.0 if alpha is None else alpha / rank
        self.dropout = dropout
        like = {"device": base.weight.device, "dtype": dtype or weight_dtype}
        bound = 1 / math.sqrt(base.in_features)
        self.lora_a = nn.Parameter(torch.empty(rank, base.in_features, **like).uniform_(-bound, bound))
        self.lora_b = nn.Parameter(torch.zeros(base.out_features, rank, **like))
        with torch.cuda.device_of(base.weight):
            norms = [
                row_norm(slab, self.lora_a, self.lora_b[rows], self.scaling)
                for rows, slab in slabs(base.weight, state, weight_dtype, axis=0)
            ]
        self.magnitude = nn.Parameter(torch.cat(norms))  # so a new layer gives what its base gives

    @classmethod
    def from_peft(cls, layer: Any, adapter: str = "default") -> DoraLinear:
        """A layer that shares its base and parameters with one of PEFT's, so PEFT still saves and merges them."""
        if adapter not in getattr(layer, "lora_magnitude_vector", ()) or layer.merged:
            raise ValueError(f"Give a PEFT layer with an unmerged adapter {adapter!r} that has use_dora=True.")
        if layer.lora_bias[adapter]:
            raise ValueError("An adapter's own bias is not supported. Use lora_bias=False.")
        base, dropout = layer.get_base_layer(), getattr(layer.lora_dropout[adapter], "p", 0.0)
        trains_bias = base.bias is not None and base.bias.requires_grad
        fused = cls(base, layer.r[adapter], dropout=dropout)
        fused.scaling = float(layer.scaling[adapter])
        fused.lora_a, fused.lora_b = layer.lora_A[adapter].weight, layer.lora_B[adapter].weight
        fused.magnitude = layer.lora_magnitude_vector[adapter].weight
        if trains_bias:
            base.bias.requires_grad_()
        return fused.train(layer.training)

    @torch.compiler.disable  # there is nothing left to fuse
    def forward(self, x: Tensor) -> Tensor:
        base, device, index = self.base, _device_type(x), x.get_device()
        weight, inputs, has_backward = base.weight, base.in_features, torch.is_grad_enabled()
        state = _checked_quant_state(weight)
        if torch.is_autocast_enabled(device):
            x = x.to(torch.get_autocast_dtype(device))
            weight = weight if state else weight.to(x.dtype)
        if not x.ndim or x.size(-1) != inputs or index != weight.get_device():
            raise ValueError(f"Give an input of shape [..., {inputs}] on {weight.device}, not {x.shape} on {x.device}.")
        if x.dtype not in (DTYPES if state else (weight.dtype,)):
            raise TypeError(f"Cast the {x.dtype} input to {(state or weight).dtype}, or use torch.autocast.")
        if weight.requires_grad and has_backward:
            raise ValueError("DoRA's base weight gets no gradient. Freeze it: layer.base.weight.requires_grad_(False).")
        constants = weight, state, self.scaling, self.dropout if self.training else 0.0, has_backward
        arguments = x, self.lora_a, self.lora_b, self.magnitude, base.bias, constants
        if index < 0 or index == torch.cuda.current_device():
            return DoraFunction.apply(*arguments)
        with torch.cuda.device_of(x):  # Triton launches on the current device
            return DoraFunction.apply(*arguments)

    def extra_repr(self) -> str:
        return f"rank={self.lora_a.shape[0]}, scaling={self.scaling:g}, dropout={self.dropout:g}"


def _checked_quant_state(weight: Tensor) -> Any:
    """The QuantState of a 4-bit weight, or None for a dense one."""
    if not (weight.is_cuda or INTERPRETED):
        raise ValueError(f"The kernels need a GPU, and the base layer is on {weight.device}. Call .cuda() on it first.")
    state = getattr(weight, "quant_state", None)
    if state is None and weight.dtype not in DTYPES:
        raise TypeError(f"The base weight must be bfloat16, float16, float32 or 4-bit, not {weight.dtype}.")
    return state


def _device_type(tensor: Tensor) -> str:
    return "cuda" if tensor.is_cuda else "cpu"  # `tensor.device.type` takes microseconds


def _columns(matrix: Tensor, which: slice) -> Tensor:
    return matrix if which.stop is None else matrix[:, which]  # a view costs microseconds, which small layers notice


def _rows(batch: Tensor) -> Tensor:
    """Called inside the autograd function, where a view adds no node to the graph."""
    return batch if batch.ndim == 2 else batch.reshape(-1, batch.shape[-1])


def _matmul(left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
    """cuBLAS where the dtypes agree. Else a kernel of ours, which needs no cast and so no copy of an activation."""
    if not left.dtype == right.dtype == dtype:
        return product(left, right, dtype)
    if torch.is_autocast_enabled(_device_type(left)):  # it leaves a call with `out=` alone
        return torch.mm(left, right, out=left.new_empty((left.shape[0], right.shape[1])))
    return torch.mm(left, right)


class DoraFunction(torch.autograd.Function):
    """Under dropout only the adapter's share, (g - 1) W + g sBA, loses inputs. That takes a second product with W."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, a: Tensor, b: Tensor, magnitude: Tensor, bias: Tensor | None,
        constants: tuple[Tensor, Any, float, float, bool],  # as one, since autograd spends time on each argument
    ) -> Tensor:  # fmt: skip
        weight, state, scaling, dropout, has_backward = constants
        x_shape, dtype = x.shape, x.dtype
        *batch, _ = x_shape
        result = x.new_empty((*batch, b.size(0)))  # autograd forbids changing a returned view in place
        x, out = _rows(x), _rows(result)
        kept, mask, boost = x, None, None
        if dropout:
            mask = torch.native_dropout(x, dropout, True)[1]
            kept, boost = x * mask, 1 / (1 - dropout)  # the kernels apply the boost, which would round here

        # Under dropout, PEFT has this product in a float32 adapter's precision, and the magnitude's gradient shows it.
        base_dtype = torch.promote_types(dtype, a.dtype) if dropout else dtype
        base = torch.empty_like(out, dtype=base_dtype) if dropout or has_backward else out
        norms = []
        for rows, slab in slabs(weight, state, dtype, axis=0):
            if base_dtype == dtype:
                torch.mm(kept, slab.T, out=_columns(base, rows))
            else:
                base[:, rows] = product(kept, slab.T)
            if dropout:
                torch.mm(x, slab.T, out=_columns(out, rows))
            norms.append(row_norm_on_current_device(slab, a, b if state is None else b[rows], scaling))
        norm = torch.cat(norms) if len(norms) > 1 else norms[0]
        hidden = _matmul(kept, a.T, a.dtype)
        magnitude, bias = magnitude.contiguous(), bias if bias is None else bias.contiguous()
        scale_and_add(out, base, hidden, b, magnitude, norm, bias, scaling, boost)

        ctx.save_for_backward(kept, mask, base, hidden, a, b, magnitude, norm, weight)
        ctx.constants = x_shape, state, scaling, boost
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("The fused DoRA layer has no second derivative. Leave out create_graph=True.")
        kept, mask, base, hidden, a, b, magnitude, norm, weight = ctx.saved_tensors
        x_shape, state, scaling, boost = ctx.constants
        needs_x, needs_a, _, _, needs_bias, _ = ctx.needs_input_grad
        grad = _rows(grad)
        grad_base, grad_b, grad_magnitude, scaled_b = scale_and_add_backward(
            grad, base, hidden, b, magnitude, norm, scaling, boost, needs_base=needs_x
        )
        grad_hidden = _matmul(grad, scaled_b, a.dtype)
        grad_x = None
        if needs_x:
            grad_x = _matmul(grad_hidden, a, grad.dtype)
            for columns, slab in slabs(weight, state, grad.dtype, axis=1):
                part = _columns(grad_x, columns).addmm_(grad_base, slab)
                if mask is not None:
                    part.mul_(_columns(mask, columns)).addmm_(grad, slab)
            grad_x = grad_x if len(x_shape) == 2 else grad_x.view(x_shape)
        grad_a = _matmul(grad_hidden.T, kept, a.dtype) if needs_a else None
        grad_bias = grad.sum(0, dtype=torch.float32) if needs_bias else None
        return grad_x, grad_a, grad_b, grad_magnitude, grad_bias, None
