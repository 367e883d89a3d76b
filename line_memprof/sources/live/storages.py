"""Finds the allocator blocks behind the program's tensors. Nothing found here may be kept."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from line_memprof import internals
from line_memprof.tracing._tracer import instances_of


class Storage(NamedTuple):
    device: int
    address: int
    bytes: int


def storage_of(tensor: Any) -> Storage | None:
    """None unless it is a tensor with CUDA memory of its own."""
    plainly = internals.DISABLE_TORCH_FUNCTION.get()  # so that a subclass's own code does not run
    if plainly is None or not issubclass(type(tensor), sys.modules["torch"].Tensor):
        return None
    with plainly():
        try:
            storage = getattr(tensor, internals.DTENSORS_SHARD, tensor).untyped_storage()  # a DTensor's is its shard's
            if storage.device.type != "cuda" or not storage.nbytes():
                return None
            return Storage(storage.device.index, storage.data_ptr(), storage.nbytes())
        except RuntimeError:  # sparse and wrapper tensors
            return None


def live_instances(*kinds: type) -> list[Any]:
    return instances_of(kinds)
