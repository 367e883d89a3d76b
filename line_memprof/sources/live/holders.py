"""What keeps a growing line's blocks alive. The line to edit is often not the one that allocated."""

from __future__ import annotations

import functools
import gc
import sys
import time
from collections import Counter, defaultdict, deque
from dataclasses import replace
from types import TracebackType
from typing import Any, NamedTuple

from line_memprof import internals
from line_memprof.data.recording import Grip, Keeper
from line_memprof.sources.live.heap import Heap, Route, cycles_above
from line_memprof.sources.live.storages import UNSEEN, live_instances, saved_behind, storage_of
from line_memprof.sources.live.stores import is_also_emptied, line_that_defines, line_that_stores
from line_memprof.tracing.watchlist import Watchlist

_CACHED_FUNCTION = type(functools.cache(len))
_ROUTES_PER_PATH = 64  # enough for a majority
_UNSEEN = 0  # in place of the address of a saved tensor that this torch does not show


class _Hold(NamedTuple):
    tensor: Any
    through_graph: bool


def find_keepers(watchlist: Watchlist, paths: list[int], seconds: float, *, thorough: bool) -> dict[int, Keeper]:
    """For each path, what keeps most of its live blocks, if that can be found in time."""
    sizes: dict[int, dict[int, int]] = defaultdict(dict)  # by path, then by address
    wanted = set(paths)
    for block in watchlist.tracer.live_blocks():
        if block["path"] in wanted:
            sizes[block["path"]][block["address"]] = block["bytes"]
    if not sizes:
        return {}
    was_collecting = gc.isenabled()
    gc.disable()  # our own objects must not set off a collection in the program
    try:
        return _Search(watchlist, sizes, time.monotonic() + seconds).keepers(thorough)
    except Exception as error:  # the heap can hold any object, and the profile matters more than this answer
        return dict.fromkeys(sizes, Keeper(Grip.SEARCH_FAILED, f"{error!r:.200}"))
    finally:
        if was_collecting:
            gc.enable()


class _Search:
    """It holds the program's objects, so it must not be kept."""

    def __init__(self, watchlist: Watchlist, sizes: dict[int, dict[int, int]], deadline: float) -> None:
        self._watchlist, self._sizes, self._deadline = watchlist, sizes, deadline
        self._heap = Heap(deadline)
        self._holds: dict[int, _Hold] = {}  # by a block's address
        self._nodes: set[Any] = set()
        self._found: dict[int, Keeper] = {}
        self._alike: dict[tuple[Grip, str], Keeper] = {}

    def keepers(self, thorough: bool) -> dict[int, Keeper]:
        self._look_through(self._heap.search(libraries=False))
        if thorough and self._unsolved():
            self._look_through(self._heap.search(libraries=True))
            if self._heap.is_whole:
                self._look_for_cycles()
        return self._found

    def _unsolved(self) -> list[int]:
        return [path for path in self._sizes if path not in self._found]

    def _look_through(self, tensors: list[Any]) -> None:
        for tensor in tensors:
            if time.monotonic() < self._deadline + 1 and (storage := storage_of(tensor)):
                self._holds.setdefault(storage.address, _Hold(tensor, False))
        self._vote()
        for tensor in tensors if self._unsolved() else ():
            for saved in saved_behind(tensor, self._nodes, self._deadline + 1):
                if (storage := storage_of(saved)) or saved is UNSEEN:
                    self._holds.setdefault(storage.address if storage else _UNSEEN, _Hold(tensor, True))
        self._vote(or_else=self._holds.get(_UNSEEN))

    def _vote(self, or_else: _Hold | None = None) -> None:
        for path in self._unsolved():
            sizes = self._sizes[path]
            sample = list(sizes)[:: len(sizes) // _ROUTES_PER_PATH + 1]
            votes: Counter[tuple[Grip, str]] = Counter()
            routes = {}
            for address in sample:
                if hold := self._holds.get(address, or_else):
                    route = self._heap.route_to(hold.tensor)
                    verdict = _grip(route, hold, sizes[address]), route.name
                    votes[verdict] += 1
                    routes[verdict] = route
            for verdict, count in votes.most_common(1):
                if 2 * count >= len(sample):
                    if verdict not in self._alike:
                        self._alike[verdict] = self._keeper(verdict[0], routes[verdict], len(sizes))
                    self._found[path] = replace(self._alike[verdict], blocks=count * len(sizes) // len(sample))

    def _keeper(self, grip: Grip, route: Route, blocks: int) -> Keeper:
        if grip is Grip.CACHED_FUNCTION:
            function = next(one for one in route.objects if type(one) is _CACHED_FUNCTION).__wrapped__
            return Keeper(grip, function.__qualname__, line_that_defines(self._watchlist, function))
        if grip is Grip.HOOK:
            return Keeper(grip, route.name.rpartition(".")[0])
        line = line_that_stores(self._watchlist, route, blocks)
        has_limit = any(isinstance(step, deque) and step.maxlen is not None for step in route.objects)
        return Keeper(grip, route.name, line, has_limit or (line is not None and is_also_emptied(line, route)))

    def _look_for_cycles(self) -> None:
        path_of = {address: path for path in self._unsolved() for address in self._sizes[path]}
        lost: dict[int, dict[int, int]] = defaultdict(dict)  # tensors' ids, by path and address
        for tensor in live_instances(sys.modules["torch"].Tensor) if path_of else ():
            if (storage := storage_of(tensor)) and storage.address in path_of and not self._heap.reaches(tensor):
                lost[path_of[storage.address]][storage.address] = id(tensor)
        pairs = {path: list(tensors.values())[:2] for path, tensors in lost.items() if len(tensors) > 1}
        cycles = cycles_above([one for pair in pairs.values() for one in pair], self._heap)
        for path, (first, second) in pairs.items():
            # If one cycle holds them all, it only outlived the container that grew.
            if first in cycles and second in cycles and cycles[first] != cycles[second]:
                self._found[path] = Keeper(Grip.CYCLE, cycles[first][1])


def _grip(route: Route, hold: _Hold, block_bytes: int) -> Grip:
    if any(type(one) is TracebackType for one in route.objects):
        return Grip.TRACEBACK
    if any(type(one) is _CACHED_FUNCTION for one in route.objects):
        return Grip.CACHED_FUNCTION
    if route.holder in internals.HOOK_TABLES:
        return Grip.HOOK
    if hold.through_graph:
        return Grip.GRAPH
    with internals.DISABLE_TORCH_FUNCTION.get()():
        is_view = getattr(hold.tensor, internals.VIEWS_BASE, None) is not None or hold.tensor.storage_offset() > 0
        used = hold.tensor.numel() * hold.tensor.element_size()
    # A scalar has a whole granule to itself, and is no view of anything.
    return Grip.VIEWS if 2 * used < block_bytes and (is_view or block_bytes > 1024) else Grip.VARIABLE
