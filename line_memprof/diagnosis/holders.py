"""What keeps a growing line's blocks alive. The line to edit is often not the one that allocated."""

from __future__ import annotations

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from line_memprof.diagnosis.heap import Heap, cycle_above
from line_memprof.diagnosis.storages import live_instances, storage_of
from line_memprof.reports.places import short_place
from line_memprof.tracing.figures import Figures

_MOST_NODES = 200_000


class Held(NamedTuple):
    message: str
    is_cycle: bool = False


class Holders:
    """It holds the program's objects once asked: drop it soon."""

    def __init__(self, figures: Figures) -> None:
        self._figures = figures

    @cached_property
    def _heap(self) -> Heap:
        return Heap()

    @cached_property
    def _blocks(self) -> dict[int, dict[str, int]]:
        return {block["address"]: block for block in self._figures.tracer.live_blocks()}

    def explain(self, paths: set[int]) -> Held | None:
        wanted = {address for address, block in self._blocks.items() if block["path"] in paths}
        if not wanted:
            return None
        try:
            return self._search(wanted)
        except Exception as error:  # the heap can hold any object, and the profile matters more than this answer
            return Held(f"The search for what holds it failed: {error!r:.200}.")

    def _search(self, wanted: set[int]) -> Held | None:
        held = self._by_tensors(wanted) or self._by_graph(wanted)
        if not held:
            self._heap.search_libraries()
            held = self._by_tensors(wanted) or self._by_graph(wanted) or self._by_cycle(wanted)
        return held

    def _by_tensors(self, wanted: set[int]) -> Held | None:
        by_name: dict[str, dict[int, Any]] = defaultdict(dict)
        for tensor in self._heap.tensors:
            if (storage := storage_of(tensor)) and storage.address in wanted:
                by_name[self._heap.name_of(tensor)][storage.address] = tensor
        name = max(by_name, key=lambda one: len(by_name[one]), default="")
        if 2 * len(by_name[name]) < len(wanted):
            return None
        address, tensor = by_name[name].popitem()
        if self._heap.is_behind_traceback(tensor):
            return Held(
                f"It is held by a traceback, through the exceptions in {self._describe(name)}. "
                "Keep str(error) instead: an exception keeps every variable of the frames that it left."
            )
        if 2 * tensor.numel() * tensor.element_size() < self._blocks[address]["bytes"]:
            return Held(
                f"It is held by views in {self._describe(name)}. "
                "A view keeps its whole storage: .clone() the part that you keep."
            )
        return Held(f"It is held by {self._describe(name)}. Keep .item() or .cpu() copies there instead, or empty it.")

    def _by_graph(self, wanted: set[int]) -> Held | None:
        holding: Counter[str] = Counter()
        seen: set[Any] = set()
        for tensor in self._heap.tensors:
            if count := sum(_blocks_saved_by(node, wanted) for node in _nodes_behind(tensor, seen)):
                holding[self._heap.name_of(tensor)] += count
        for name, count in holding.most_common(1):
            if 2 * count >= len(wanted):
                return Held(
                    f"It is held by the autograd graph behind {self._describe(name)}. Use .detach() or .item() there."
                )
        return None

    def _by_cycle(self, wanted: set[int]) -> Held | None:
        for tensor in live_instances(sys.modules["torch"].Tensor):
            if (storage := storage_of(tensor)) and storage.address in wanted and not self._heap.reaches(tensor):
                kind = cycle_above(tensor, self._heap)
                remedy = "until the collector runs. Break the cycle, or use a weakref."
                return (
                    Held(f"It is held by a reference cycle through a {kind} object, {remedy}", True) if kind else None
                )
        return None

    def _describe(self, name: str) -> str:
        """The name, and the busiest of the user's lines that stores into it."""
        last = re.escape(name.rpartition(".")[2])
        stores = re.compile(
            rf"\b{last}(?:\[.*\])?(?:\.(?:append\w*|extend|add|insert|update|setdefault|put)\(| *\+?= )"
        )
        figures = self._figures
        lines = [
            line
            for at, line in figures.line_by_id.items()
            if not figures.is_library(at) and stores.search(line["source"])
        ]
        busiest = max(lines, key=lambda line: line["hits"], default=None)
        return f"`{name}`" + (f" (see {short_place(busiest)})" if busiest and busiest["hits"] > 1 else "")


def _nodes_behind(tensor: Any, seen: set[Any]) -> Iterator[Any]:
    # A view's own node is rebuilt when it is asked for, and may refuse.
    pending = [(tensor if tensor._base is None else tensor._base).grad_fn]
    while pending and len(seen) < _MOST_NODES:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [one for one, _ in node.next_functions]
            yield node


def _blocks_saved_by(node: Any, wanted: set[int]) -> int:
    """Reads saved tensors raw, since unpacking one can run a checkpoint or a hook."""
    count = 0
    for attribute in dir(node):
        if attribute.startswith("_raw_saved_"):
            try:
                saved = getattr(node, attribute)
            except RuntimeError:  # a backward pass has released them
                continue
            for one in saved if isinstance(saved, tuple) else [saved]:
                # Older releases of torch do not show the tensor, so there any saved one counts.
                storage = storage_of(one.data) if hasattr(type(one), "data") else None
                count += storage.address in wanted if storage else not hasattr(type(one), "data")
    return count
