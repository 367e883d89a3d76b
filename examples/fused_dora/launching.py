"""Launches a kernel with less work for the host than Triton's `kernel[grid](...)` does.

Triton works out on every launch which compiled form suits the arguments. That depends only on their values, and for a
tensor on its dtype and alignment. So this asks Triton once for each such combination, and remembers its answer.
"""

from typing import Any

from torch import Tensor

MOST_REMEMBERED = 4096  # batches of many lengths would otherwise add to it for ever

_compiled: dict[tuple[Any, ...], Any] = {}


def launch(kernel: Any, grid: tuple[int, int, int], *arguments: Any, warps: int = 4) -> None:
    """`arguments` are all of the kernel's, in order. The first is a tensor on the current device."""
    traits = [(one.dtype, one.data_ptr() % 16) if isinstance(one, Tensor) else one for one in arguments]
    key = kernel.fn, warps, arguments[0].get_device(), *traits
    if (compiled := _compiled.get(key)) is not None:
        compiled[grid](*arguments)
        return
    if len(_compiled) >= MOST_REMEMBERED:
        _compiled.clear()
    _compiled[key] = kernel[grid](*arguments, num_warps=warps)  # the interpreter gives None
