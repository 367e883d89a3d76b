"""The norm of each row of W + sBA, from one pass over W and with no dense matrix. Row by row,

    |W + sBA|^2  =  |W|^2  +  2s <W A^T + s/2 B (A A^T), B>

W is outputs x inputs, A is rank x inputs and B is outputs x rank. Any sizes and strides will do. Sums are float32.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launching import Launch, remembered
from .tiles import Pair, Tiles, add_product, are_16_bit, cdiv, finished_product, fit, indices, load, product, split

LOW_RANK = 64  # up to here, reading W takes longer than multiplying it


def row_norm(weight: Tensor, a: Tensor, b: Tensor, scaling: float) -> Tensor:
    """In float32. It has no gradient, as DoRA prescribes."""
    with torch.cuda.device_of(weight):
        return row_norm_on_current_device(weight, a, b, scaling)


def row_norm_on_current_device(weight: Tensor, a: Tensor, b: Tensor, scaling: float) -> Tensor:
    shape = weight.shape
    launch, part_count, needs_gram, take_root = _plan(
        shape, a.shape, b.shape, weight.stride(), a.stride(), b.stride(), weight.dtype, a.dtype, weight.device, scaling
    )
    norm = weight.new_empty(shape[0], dtype=torch.float32)
    parts = norm.new_empty((part_count, shape[0])) if take_root else norm
    launch(weight, a, b, parts, product(a, a.T, scale=scaling / 2) if needs_gram else None)
    if take_root:
        take_root(parts, norm)
    return norm


@remembered
def _plan(
    weight_shape: Pair, a_shape: Pair, b_shape: Pair, weight_strides: Pair, a_strides: Pair, b_strides: Pair,
    weight_dtype: torch.dtype, a_dtype: torch.dtype, device: torch.device, scaling: float,
) -> tuple[Launch, int, bool, Launch | None]:  # fmt: skip
    """The main kernel, the parts that it writes, whether it needs A A^T, and the kernel that adds those parts up."""
    if a_shape != (b_shape[-1], weight_shape[-1]) or weight_shape != (b_shape[0], a_shape[-1]):
        raise ValueError(
            "W, A and B must be outputs x inputs, rank x inputs and outputs x rank, "
            f"not {list(weight_shape)}, {list(a_shape)} and {list(b_shape)}."
        )
    (outputs, inputs), rank = weight_shape, a_shape[0]
    tiles = _choose_tiles(rank, weight_dtype, a_dtype, device)
    numbers = weight_strides, a_strides, b_strides, float(scaling), outputs, inputs
    row_tiles = cdiv(outputs, tiles.rows)
    if rank <= LOW_RANK:
        count, span = split(inputs, row_tiles, least_span=4096)
        launch = tiles.prepare(_low_rank_kernel, (row_tiles, count, 1), *numbers, span, count == 1, rank)
    else:
        shares = cdiv(rank, tiles.columns) + 1
        count, span = split(inputs, row_tiles * shares, least_span=2048, wanted=1056)
        launch = tiles.prepare(_high_rank_kernel, (row_tiles * shares, count, 1), *numbers, span, rank)
        count *= shares
    take_root = Launch(_root_of_parts_kernel, (cdiv(outputs, 256), 1, 1), outputs, count, 256) if count > 1 else None
    return launch, count, rank > LOW_RANK or not are_16_bit(weight_dtype, a_dtype), take_root


def _choose_tiles(rank: int, weight_dtype: torch.dtype, a_dtype: torch.dtype, device: torch.device) -> Tiles:
    columns = fit(rank, LOW_RANK)
    if not are_16_bit(weight_dtype, a_dtype):
        if rank > LOW_RANK:
            return Tiles(128, 64, 32)
        if weight_dtype == torch.bfloat16:
            return Tiles(128, columns, 128 if columns == 16 else 64, warps=8)
        return Tiles(64, columns, 32)
    if rank <= LOW_RANK:
        return Tiles(64, columns, 256 if columns == 16 else 128)
    if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == 9:
        return Tiles(256, 128, 64, warps=8)  # too large for the shared memory of most other cards
    return Tiles(128, 64, 64)


@triton.jit
def _root(squares):
    """The floor keeps a row of zeros, or one that cancels to just under zero, from giving NaN. A real NaN stays."""
    return tl.sqrt_rn(tl.where(squares < 1e-30, 1e-30, squares))


@triton.jit
def _low_rank_kernel(
    weight, a, b, parts, gram, weight_strides, a_strides, b_strides, scaling, outputs, inputs, span,
    IS_WHOLE: tl.constexpr, RANK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """`gram` is s/2 A A^T. With None each program makes its own while it waits for memory, which saves two launches."""
    rows, ranks, part = indices(tl.program_id(0), ROWS), tl.arange(0, COLUMNS), tl.program_id(1)
    squares = tl.zeros((ROWS,), tl.float32)
    projected = tl.zeros((ROWS, COLUMNS), tl.float32)
    gram_tile = tl.zeros((COLUMNS, COLUMNS), tl.float32)
    for start in range(0, span, STEP):
        inner = part * span + start + tl.arange(0, STEP)
        w_tile = load(weight, weight_strides, rows, inner, outputs, inputs)
        a_tile = load(a, a_strides, ranks, inner, RANK, inputs)
        projected += 2 * scaling * finished_product(w_tile, tl.trans(a_tile))
        if gram is None:
            gram_tile += scaling * scaling * finished_product(a_tile, tl.trans(a_tile))
        squares += tl.sum(w_tile.to(tl.float32) * w_tile.to(tl.float32), 1)
    if gram is not None:
        gram_tile = tl.where(part == 0, 2 * scaling, 0.0) * load(gram, (RANK, 1), ranks, ranks, RANK, RANK)
    b_tile = load(b, b_strides, rows, ranks, outputs, RANK)
    squares += tl.sum(add_product(projected, b_tile, gram_tile) * b_tile.to(tl.float32), 1)
    tl.store(parts + part * outputs + rows, _root(squares) if IS_WHOLE else squares, rows < outputs)


@triton.jit
def _high_rank_kernel(
    weight, a, b, parts, gram, weight_strides, a_strides, b_strides, scaling, outputs, inputs, span,
    RANK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """Neighbouring programs share rows of W through the cache: one for each tile of ranks, and one for |W|^2.

    That leaves the products' loop nothing else to do, so it keeps the tensor cores busy.
    """
    SHARES: tl.constexpr = (RANK + COLUMNS - 1) // COLUMNS + 1
    row_tile, share, part = tl.program_id(0) // SHARES, tl.program_id(0) % SHARES, tl.program_id(1)
    rows = indices(row_tile, ROWS)
    parts += (part * SHARES + share) * outputs
    if share == SHARES - 1:
        squares = tl.zeros((ROWS, STEP), tl.float32)
        for start in tl.range(0, span, STEP, num_stages=3):
            inner = part * span + start + tl.arange(0, STEP)
            wide = load(weight, weight_strides, rows, inner, outputs, inputs).to(tl.float32)
            squares += wide * wide
        tl.store(parts + rows, tl.sum(squares, 1), rows < outputs)
    else:
        ranks = indices(share, COLUMNS)
        projected = tl.zeros((COLUMNS, ROWS), tl.float32)  # transposed, which gives Hopper its widest instruction
        for start in range(0, span, STEP):
            inner = part * span + start + tl.arange(0, STEP)
            w_tile = load(weight, weight_strides, rows, inner, outputs, inputs)
            a_tile = load(a, a_strides, ranks, inner, RANK, inputs)
            projected = add_product(projected, a_tile, tl.trans(w_tile))
        for start in range(part * STEP, RANK, tl.num_programs(1) * STEP):
            inner = start + tl.arange(0, STEP)
            b_tile = tl.trans(load(b, b_strides, rows, inner, outputs, RANK))
            gram_tile = load(gram, (RANK, 1), ranks, inner, RANK, RANK)
            high = gram_tile.to(b_tile.dtype)
            projected = add_product(projected, high, b_tile)
            if b_tile.dtype != tl.float32:  # add what rounding took off
                projected = add_product(projected, (gram_tile - high.to(tl.float32)).to(b_tile.dtype), b_tile)
        b_own = load(b, (b_strides[1], b_strides[0]), ranks, rows, RANK, outputs).to(tl.float32)
        tl.store(parts + rows, 2 * scaling * tl.sum(projected * b_own, 0), rows < outputs)


@triton.jit
def _root_of_parts_kernel(parts, norm, outputs, PARTS: tl.constexpr, ROWS: tl.constexpr):
    rows = indices(tl.program_id(0), ROWS)
    total = tl.zeros((ROWS,), tl.float32)
    for part in range(PARTS):
        total += tl.load(parts + part * outputs + rows, rows < outputs, other=0.0)
    tl.store(norm + rows, _root(total), rows < outputs)
