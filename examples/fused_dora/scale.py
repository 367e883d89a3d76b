"""DoRA's scale-and-add, forward and backward: one kernel each, with the product by B inside it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launching import Launch, remembered
from .tiles import (
    Pair,
    Tiles,
    add_product,
    are_16_bit,
    cdiv,
    finished_product,
    fit,
    indices,
    load,
    new_parts,
    split,
    store,
    sum_parts,
)


@triton.jit
def _factors(magnitude, norm, columns, outputs, boost, DROPOUT: tl.constexpr):
    """What multiplies x W^T and s x A^T B^T in each output, and the norm."""
    length = tl.load(norm + columns, columns < outputs, other=1.0)
    gain = tl.div_rn(tl.load(magnitude + columns, columns < outputs, other=0.0).to(tl.float32), length)
    return boost * (gain - 1) if DROPOUT else gain, boost * gain, length


@triton.jit
def _scale_and_add_kernel(
    out, base, hidden, b, magnitude, norm, bias, b_strides, scaling, boost, tokens, outputs,
    DROPOUT: tl.constexpr, RANK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    across = tl.cdiv(outputs, COLUMNS)
    rows, columns = indices(tl.program_id(0) // across, ROWS), indices(tl.program_id(0) % across, COLUMNS)
    base_tile = load(base, (outputs, 1), rows, columns, tokens, outputs)
    update = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, RANK, STEP):
        ranks = start + tl.arange(0, STEP)
        update = add_product(
            update,
            load(hidden, (RANK, 1), rows, ranks, tokens, RANK),
            tl.trans(load(b, b_strides, columns, ranks, outputs, RANK)),
        )
    base_factor, update_factor, _ = _factors(magnitude, norm, columns, outputs, boost, DROPOUT)
    result = base_factor[None, :] * base_tile.to(tl.float32) + (scaling * update_factor)[None, :] * update
    if DROPOUT:
        result += load(out, (outputs, 1), rows, columns, tokens, outputs).to(tl.float32)
    if bias is not None:
        result += tl.load(bias + columns, columns < outputs, other=0.0).to(tl.float32)[None, :]
    store(out, result, rows, columns, tokens, outputs)


def scale_and_add(
    out: Tensor, base: Tensor, hidden: Tensor, b: Tensor, magnitude: Tensor, norm: Tensor, bias: Tensor | None,
    scaling: float, boost: float | None,
) -> None:  # fmt: skip
    """With g = magnitude / norm:  out = g (base + s hidden B^T) + bias.  `out` may be `base`.

    Under dropout, `boost` is 1 / (1 - p), and:  out += boost ((g - 1) base + g s hidden B^T) + bias.
    All but B must be contiguous.
    """
    launch = _plan_forward(base.shape, b.shape[1], b.stride(), hidden.dtype, b.dtype, scaling, boost)
    launch(out, base, hidden, b, magnitude, norm, bias)


@remembered
def _plan_forward(
    shape: Pair, rank: int, b_strides: Pair, hidden_dtype: torch.dtype, b_dtype: torch.dtype,
    scaling: float, boost: float | None,
) -> Launch:  # fmt: skip
    tokens, outputs = shape
    tiles = Tiles(32 if rank <= 32 else 64, 128, fit(rank, 64 if are_16_bit(hidden_dtype, b_dtype) else 32))
    return tiles.prepare(
        _scale_and_add_kernel, (cdiv(tokens, tiles.rows) * cdiv(outputs, tiles.columns), 1, 1),
        b_strides, float(scaling), boost or 1.0, tokens, outputs, boost is not None, rank,
    )  # fmt: skip


@triton.jit
def _scale_and_add_backward_kernel(
    grad, base, hidden, b, magnitude, norm, grad_base, scaled_b, b_parts, magnitude_parts,
    grad_strides, b_strides, scaling, boost, tokens, outputs, span,
    DROPOUT: tl.constexpr, RANK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    RANK_TILES: tl.constexpr = (RANK + COLUMNS - 1) // COLUMNS
    rank_tile, part = tl.program_id(0) % RANK_TILES, tl.program_id(1)
    features, ranks = indices(tl.program_id(0) // RANK_TILES, ROWS), indices(rank_tile, COLUMNS)
    base_factor, update_factor, length = _factors(magnitude, norm, features, outputs, boost, DROPOUT)
    own_tokens = tl.where(rank_tile == 0, tokens, 0)  # the other rank tiles mask out the work on `base`
    along_base = tl.zeros((STEP, ROWS), tl.float32)
    along_hidden = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, span, STEP):
        rows = part * span + start + tl.arange(0, STEP)
        tile = load(grad, grad_strides, rows, features, tokens, outputs)
        along_hidden += scaling * finished_product(tl.trans(tile), load(hidden, (RANK, 1), rows, ranks, tokens, RANK))
        wide = tile.to(tl.float32)
        along_base += wide * load(base, (outputs, 1), rows, features, own_tokens, outputs).to(tl.float32)
        if grad_base is not None:
            store(grad_base, wide * base_factor[None, :], rows, features, own_tokens, outputs)

    b_tile = load(b, b_strides, features, ranks, outputs, RANK).to(tl.float32)
    along_output = tl.sum(along_base, 0) + tl.sum(along_hidden * b_tile, 1)
    magnitude_parts += (part * RANK_TILES + rank_tile) * outputs
    tl.store(magnitude_parts + features, tl.div_rn(boost * along_output, length), features < outputs)
    store(b_parts + part * outputs * RANK, update_factor[:, None] * along_hidden, features, ranks, outputs, RANK)
    if part == 0:
        store(scaled_b, scaling * update_factor[:, None] * b_tile, features, ranks, outputs, RANK)


def scale_and_add_backward(
    grad: Tensor, base: Tensor, hidden: Tensor, b: Tensor, magnitude: Tensor, norm: Tensor,
    scaling: float, boost: float | None, needs_base: bool,
) -> tuple[Tensor | None, Tensor, Tensor, Tensor]:  # fmt: skip
    """The gradients of `base`, B and the magnitude; then the matrix by which `grad` gives that of `hidden`."""
    (tokens, outputs), rank = base.shape, b.shape[1]
    launch, b_count, magnitude_count = _plan_backward(
        tokens, outputs, rank, grad.stride(), b.stride(), grad.dtype, hidden.dtype, scaling, boost
    )
    grad_base = grad.new_empty((tokens, outputs)) if needs_base else None
    scaled_b = b.new_empty((outputs, rank))
    b_parts = new_parts(b, b_count, (outputs, rank), b.dtype)
    magnitude_parts = new_parts(b, magnitude_count, (outputs,), magnitude.dtype)
    launch(grad, base, hidden, b, magnitude, norm, grad_base, scaled_b, b_parts, magnitude_parts)
    return grad_base, sum_parts(b_parts, b_count), sum_parts(magnitude_parts, magnitude_count), scaled_b


@remembered
def _plan_backward(
    tokens: int, outputs: int, rank: int, grad_strides: Pair, b_strides: Pair,
    grad_dtype: torch.dtype, hidden_dtype: torch.dtype, scaling: float, boost: float | None,
) -> tuple[Launch, int, int]:  # fmt: skip
    """With the numbers of parts in the gradients of B and of the magnitude."""
    if not are_16_bit(grad_dtype, hidden_dtype):
        tiles = Tiles(64, fit(rank, 32), 32)
    elif rank <= 16 and outputs > 16384:
        tiles = Tiles(128, 16, 32)
    else:
        tiles = Tiles(64, fit(rank, 128), 64)
    feature_tiles, rank_tiles = cdiv(outputs, tiles.rows), cdiv(rank, tiles.columns)
    count, span = split(tokens, feature_tiles * rank_tiles, least_span=1024)
    launch = tiles.prepare(
        _scale_and_add_backward_kernel, (feature_tiles * rank_tiles, count, 1),
        grad_strides, b_strides, float(scaling), boost or 1.0, tokens, outputs, span, boost is not None, rank,
    )  # fmt: skip
    return launch, count, count * rank_tiles
