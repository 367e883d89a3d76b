"""What the DoRA kernels share: tiles, and products that keep float32's precision."""

import os
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launching import Launch, remembered

if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 4):
    raise ImportError(
        f"The DoRA kernels need Triton 3.4 or later, not {triton.__version__}. Install torch 2.8 or later."
    )

Pair = tuple[int, ...]  # a matrix's shape, or its strides
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"  # Triton then runs kernels in NumPy, on CPU tensors too
LONGEST_STEP = 256  # every step divides it


class Tiles(NamedTuple):
    """A program sums a rows x columns tile of a matrix product, `step` terms at a time. Chosen by timing an H100."""

    rows: int
    columns: int
    step: int
    warps: int = 4

    def prepare(self, kernel: Any, grid: tuple[int, int, int], *numbers: Any) -> Launch:
        """For a kernel whose last parameters are ROWS, COLUMNS and STEP."""
        return Launch(kernel, grid, *numbers, self.rows, self.columns, self.step, warps=self.warps)


def split(terms: int, programs: int, least_span: int, wanted: int = 264) -> tuple[int, int]:
    """Shares out a sum until about `wanted` programs run. Gives the number of parts, and the terms in each.

    Each part is written on its own, with no atomics, so results repeat exactly.
    """
    parts = max(wanted // max(programs, 1), 1)
    span = cdiv(max(cdiv(terms, parts), least_span), LONGEST_STEP) * LONGEST_STEP
    return (cdiv(terms, span), span) if terms > span else (1, terms)


def cdiv(size: int, tile: int) -> int:
    return -(-size // tile)  # triton.cdiv takes microseconds


def fit(size: int, most: int) -> int:
    """A tile's side: a power of two, and at least the 16 that tl.dot needs."""
    return min(max(1 << (size - 1).bit_length(), 16), most)


def are_16_bit(left: torch.dtype, right: torch.dtype) -> bool:
    """Other pairs take more registers and shared memory, and so smaller tiles."""
    return left == right != torch.float32


def new_parts(like: Tensor, count: int, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Room for the parts of a sum. A single part is the result itself."""
    return like.new_empty(shape, dtype=dtype) if count == 1 else like.new_empty((count, *shape), dtype=torch.float32)


def sum_parts(parts: Tensor, count: int) -> Tensor:
    return parts if count == 1 else parts.sum(0)


@triton.jit
def indices(tile, SIZE: tl.constexpr):
    return tile.to(tl.int64) * SIZE + tl.arange(0, SIZE)


@triton.jit
def load(matrix, strides, rows, columns, height, width):
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    offsets = rows[:, None].to(tl.int64) * strides[0] + columns[None, :].to(tl.int64) * strides[1]
    return tl.load(matrix + offsets, inside, other=0.0)


@triton.jit
def store(matrix, tile, rows, columns, height, width):
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    tl.store(matrix + rows[:, None].to(tl.int64) * width + columns[None, :], tile, inside)


@triton.jit
def _bfloat16_terms(tile):
    """Three bfloat16 tiles that add up to a float32 one."""
    high = tile.to(tl.bfloat16)
    rest = tile - high.to(tl.float32)
    middle = rest.to(tl.bfloat16)
    return high, middle, (rest - middle.to(tl.float32)).to(tl.bfloat16)


@triton.jit
def add_product(total, left, right):
    """total + left @ right on tensor cores, with neither side rounded to the other's dtype."""
    if left.dtype == right.dtype and left.dtype != tl.float32:
        total = tl.dot(left, right, total)
    elif left.dtype == tl.bfloat16 and right.dtype == tl.float32:
        high, middle, low = _bfloat16_terms(right)
        total += tl.dot(left, high, tl.dot(left, middle, tl.dot(left, low)))
    elif left.dtype == tl.float32 and right.dtype == tl.bfloat16:
        high, middle, low = _bfloat16_terms(left)
        total += tl.dot(high, right, tl.dot(middle, right, tl.dot(low, right)))
    else:
        total += tl.dot(left.to(tl.float32), right.to(tl.float32), input_precision="tf32x3")
    return total


@triton.jit
def finished_product(left, right):
    """left @ right on its own. Scale it before adding it up, or the compiler folds the two back into a running sum.

    Tensor cores truncate a running sum at each step. And on Hopper, where the product runs behind the loop, Triton 3.6
    gives a tile that the loop also reads one buffer too few, and refills it too soon.
    """
    return add_product(tl.zeros((left.shape[0], right.shape[1]), tl.float32), left, right)


@triton.jit
def _product_kernel(
    left, right, parts, left_strides, right_strides, scale, height, width, terms, span,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    rows, columns, part = indices(tl.program_id(0), ROWS), indices(tl.program_id(1), COLUMNS), tl.program_id(2)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, span, STEP):
        inner = part * span + start + tl.arange(0, STEP)
        total += scale * finished_product(
            load(left, left_strides, rows, inner, height, terms),
            load(right, right_strides, inner, columns, terms, width),
        )
    store(parts + part.to(tl.int64) * height * width, total, rows, columns, height, width)


def product(left: Tensor, right: Tensor, dtype: torch.dtype = torch.float32, scale: float = 1.0) -> Tensor:
    """scale (left @ right), summed in float32 whatever their dtypes, with no float32 copy of either."""
    (height, terms), width = left.shape, right.shape[1]
    launch, count = _plan_product(height, width, terms, left.stride(), right.stride(), scale)
    parts = new_parts(left, count, (height, width), dtype)
    launch(left, right, parts)
    return sum_parts(parts, count).to(dtype)


@remembered
def _plan_product(
    height: int, width: int, terms: int, left_strides: Pair, right_strides: Pair, scale: float
) -> tuple[Launch, int]:
    """With the number of parts."""
    tiles = Tiles(fit(height, 64), fit(width, 64), fit(terms, 64))
    grid = cdiv(height, tiles.rows), cdiv(width, tiles.columns)
    count, span = split(terms, grid[0] * grid[1], least_span=256)
    numbers = left_strides, right_strides, float(scale), height, width, terms, span
    return tiles.prepare(_product_kernel, (*grid, count), *numbers), count
