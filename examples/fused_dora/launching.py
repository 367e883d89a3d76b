"""Launches a kernel with less work for the host than Triton's `kernel[grid](...)` does.

Triton works out on every launch which compiled form suits the arguments. That depends only on the numbers, and on each
tensor's dtype and alignment. So a `Launch` holds the numbers, asks Triton once for each kind of tensors, and then
calls the compiled kernel directly. Triton's launch hooks, which its Proton profiler uses, see only the first launch.
"""

from functools import lru_cache
from typing import Any

from torch import Tensor
from triton.runtime import driver

# For the functions that turn sizes into a Launch. Batches of many lengths would otherwise add to them for ever.
remembered = lru_cache(1024)


class Launch:
    """A kernel with its grid and its numbers. Its parameters are the tensors first, and then those numbers."""

    def __init__(self, kernel: Any, grid: tuple[int, int, int], *numbers: Any, warps: int = 4) -> None:
        self._kernel, self._grid, self._numbers, self._warps = kernel, grid, numbers, warps
        self._compiled: dict[tuple[Any, ...], Any] = {}

    def __call__(self, first: Tensor, *others: Tensor | None) -> None:
        """`first` is on the current device."""
        addresses: list[int | None] = []
        traits: list[Any] = []
        for tensor in first, *others:
            if tensor is None:
                addresses.append(None)
                traits.append(None)
            else:
                addresses.append(address := tensor.data_ptr())
                traits += tensor.get_device(), tensor.dtype, address % 16
        key = tuple(traits)
        compiled = self._compiled.get(key)
        if compiled is None:  # the interpreter gives None, so it always comes here
            self._compiled[key] = self._kernel[self._grid](first, *others, *self._numbers, num_warps=self._warps)
            return
        stream, no_hooks = driver.active.get_current_stream(key[0]), (None, None, None)
        compiled.run(
            *self._grid, stream, compiled.function, compiled.packed_metadata, *no_hooks, *addresses, *self._numbers
        )
