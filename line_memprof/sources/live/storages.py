"""Finds the allocator blocks behind the program's tensors. Nothing found here may be kept."""

from __future__ import annotations

import contextlib
import functools
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from line_memprof import internals
from line_memprof.tracing._tracer import instances_of

UNSEEN = object()  # in place of a saved tensor that this torch does not show


class Storage(NamedTuple):
    device: int
    address: int
    bytes: int


def plainly() -> contextlib.AbstractContextManager[None]:
    """So that a tensor subclass's own code does not run."""
    return (internals.DISABLE_TORCH_FUNCTION.get() or contextlib.nullcontext)()


def storage_of(tensor: Any) -> Storage | None:
    """None unless it is a tensor with CUDA memory of its own."""
    disabled = internals.DISABLE_TORCH_FUNCTION.get()  # so that a subclass's own code does not run
    if disabled is None or not issubclass(type(tensor), sys.modules["torch"].Tensor):
        return None
    with disabled():
        try:
            storage = getattr(tensor, internals.DTENSORS_SHARD, tensor).untyped_storage()  # a DTensor's is its shard's
            if storage.device.type != "cuda" or not storage.nbytes():
                return None
            return Storage(storage.device.index, storage.data_ptr(), storage.nbytes())
        except RuntimeError:  # sparse and wrapper tensors
            return None


def live_instances(*kinds: type) -> list[Any]:
    return instances_of(kinds)


def saved_behind(tensor: Any, nodes: set[Any], deadline: float) -> Iterator[Any]:
    """The tensors that its autograd graph keeps. `nodes` has those of the graph's nodes that have been seen."""
    if storage_of(tensor) is None:
        return
    with internals.DISABLE_TORCH_FUNCTION.get()():
        base = getattr(tensor, internals.VIEWS_BASE, None)  # a view's own node is rebuilt when it is asked for
        pending = [(tensor if base is None else base).grad_fn]
    while pending and time.monotonic() < deadline:
        if (node := pending.pop()) is not None and node not in nodes:
            nodes.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
            yield from _kept_by(node)


@functools.lru_cache(maxsize=1024)
def _saved_attributes(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith(internals.SAVED_TENSOR_PREFIX)]


def _kept_by(node: Any) -> Iterator[Any]:
    """Reads saved tensors raw, since unpacking one can run a checkpoint or a hook."""
    yield getattr(node, "variable", None)  # the graph keeps its leaves too
    for attribute in _saved_attributes(type(node)):  # type: ignore[arg-type]
        try:
            saved = getattr(node, attribute)
        except RuntimeError:  # a backward pass has released them
            continue
        for each in saved if isinstance(saved, tuple) else [saved]:
            yield each.data if hasattr(type(each), "data") else UNSEEN
