"""A frozen weight, as the DoRA layer reads it: a dense one whole, a 4-bit one a slab at a time."""

import math
from collections.abc import Iterator
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launching import Launch, remembered
from .tiles import cdiv

SLAB_ELEMENTS = 2**26
SLAB_ALIGNMENT = 256  # suits cuBLAS's tiles
ELEMENTS_A_PROGRAM = 2048


def slabs(weight: Tensor, state: Any, dtype: torch.dtype, axis: int) -> Iterator[tuple[slice, Tensor]]:
    """Ranges of rows (axis 0) or columns (axis 1), each with its values. The next slab overwrites the last.

    `state` is the QuantState of a bitsandbytes 4-bit weight, or None for a dense one.
    """
    if state is None:
        yield slice(None), weight
        return
    length, breadth = state.shape[axis], state.shape[1 - axis]
    step = min(max(SLAB_ELEMENTS // breadth // SLAB_ALIGNMENT, 1) * SLAB_ALIGNMENT, length)
    buffer = weight.new_empty(step * breadth, dtype=dtype)
    for start in range(0, length, step):
        size = min(step, length - start)
        slab = buffer[: size * breadth].view((breadth, size) if axis else (size, breadth))
        _dequantize(weight, state, start if axis else start * breadth, slab)
        yield slice(start, start + size), slab


def _dequantize(weight: Tensor, state: Any, corner: int, slab: Tensor) -> None:
    """Fills `slab` with the window of the weight whose first element is number `corner`."""
    outer = state.state2
    nested = (outer.code, outer.absmax, state.offset) if state.nested else (None, None, None)
    launch = _plan(corner, *slab.shape, state.shape[1], state.blocksize, outer.blocksize if state.nested else 0)
    launch(slab, weight.data.view(torch.uint8), state.code, state.absmax, *nested)


@remembered
def _plan(corner: int, slab_height: int, slab_width: int, weight_width: int, block: int, outer_block: int) -> Launch:
    group = math.gcd(weight_width, block, SLAB_ALIGNMENT)  # runs of this length share a scale
    elements = slab_height * slab_width
    return Launch(
        _dequantize_kernel, (cdiv(elements, ELEMENTS_A_PROGRAM), 1, 1),
        outer_block, corner // group, elements // group, slab_width // group, weight_width // group,
        block, group, ELEMENTS_A_PROGRAM // group,
    )  # fmt: skip


@triton.jit
def _dequantize_kernel(
    slab, packed, code, scales, outer_code, outer_scales, outer_offset, OUTER_BLOCK: tl.constexpr,
    first_group, groups, slab_width, weight_width, BLOCK: tl.constexpr, GROUP: tl.constexpr, GROUPS: tl.constexpr,
):  # fmt: skip
    """Widths are in groups. A byte holds two elements, the first in its high half."""
    target = tl.program_id(0) * GROUPS + tl.arange(0, GROUPS)
    inside = target < groups
    source = first_group + (target // slab_width).to(tl.int64) * weight_width + target % slab_width
    block = source // (BLOCK // GROUP)
    scale = tl.load(scales + block, inside, other=0)
    if OUTER_BLOCK:  # the scales are quantized too
        scale = tl.load(outer_code + scale.to(tl.int32)) * tl.load(outer_scales + block // OUTER_BLOCK, inside, other=0)
        scale += tl.load(outer_offset).to(tl.float32)
    if GROUP == 1:  # an odd width: rows start within bytes
        pairs = tl.load(packed + source // 2, inside, other=0).to(tl.int32)
        values = tl.load(code + tl.where(source % 2 == 0, pairs >> 4, pairs & 15))[:, None]
    else:
        offsets = source[:, None] * (GROUP // 2) + tl.arange(0, GROUP // 2)[None, :]
        pairs = tl.load(packed + offsets, inside[:, None], other=0).to(tl.int32)
        values = tl.interleave(tl.load(code + (pairs >> 4)), tl.load(code + (pairs & 15)))
    tl.store(slab + target[:, None] * GROUP + tl.arange(0, GROUP)[None, :], values * scale[:, None], inside[:, None])
