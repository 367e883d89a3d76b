"""Replays one device's events. A snapshot has the state at its end, so the state at the start is worked out first."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from line_memprof.data.recording import ROOT, DeviceHistory, Failure, Holding, Moment
from line_memprof.sources.snapshot.blocks import SegmentMap, rounded
from line_memprof.sources.snapshot.stacks import Stacks

Item = dict[str, Any]  # one of torch's events, segments or blocks

_OLDER = -1  # in place of a path, for a block from before the history that has no stack
_RESERVING = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_TIMELINE_BUCKETS = 512
_MOST_FAILURES, _MOST_HOLDERS = 16, 20


class _Block(NamedTuple):
    size: int
    path: int


class Replay:
    def __init__(self, name: str, segments: list[Item], events: list[Item], stacks: Stacks) -> None:
        self.name = name
        self.allocated: Counter[int] = Counter()  # these three are by the path of the event itself
        self.freed: Counter[int] = Counter()
        self.reserving: Counter[int] = Counter()
        self.failures: list[Failure] = []
        self.frees_have_stacks = self.sizes_differ = self.lost_early_events = False

        self._stacks, self._events, self._layout = stacks, events, SegmentMap()
        actions = {event["action"] for event in events}
        # Old releases have no free_requested, and lower the allocated total only when the block is free again.
        self._frees = (
            "free_requested" if "free_requested" in actions else "free" if "free" in actions else "free_completed"
        )
        self.frees_are_late = self._frees == "free_completed" and actions >= {"alloc", self._frees}
        self._final = dict(_blocks_in_use(segments))
        self._has_pages = "segment_map" in actions or any(one.get("is_expandable") for one in segments)
        self._blocks: dict[int, _Block] = {}
        self._live: Counter[int] = Counter()
        self.skipped = self._skipped_in(actions)
        self.has_history = bool(self.skipped or actions & {"alloc", "oom", self._frees})
        if self.skipped & {"allocations", "frees"}:  # then the levels cannot be followed
            self._events = [event for event in events if event["action"] in (*_RESERVING, "oom")]
        elif self.frees_are_late:
            self._events = [*events, *self._unfinished_frees()]
        self._rewind(segments)
        self._lacks_a_segment = self._reserved < 0
        self._level = self._start = sum(self._live.values())
        reserved_at_start = self._reserved
        self.history = self._play()
        if self._lacks_a_segment or self._layout.has_overlapped:
            self.skipped.add("segments")
        self.begins_mid_run = bool(self._start or (reserved_at_start and not self.skipped))
        if self.skipped:
            self._keep_what_is_known(events)

    def _skipped_in(self, actions: set[str]) -> set[str]:
        """What `skip_actions` has left out. A snapshot does not say, but its other events then do not add up."""
        makes_segments = not actions.isdisjoint({"segment_alloc", "segment_map"})
        made, freed = (
            [event["addr"] for event in self._events if event["action"] == action] for action in ("alloc", self._frees)
        )
        skipped = set()
        if not freed and (len(set(made)) < len(made) or not self._final.keys() >= set(made)):
            skipped.add("frees")
        if not made and (makes_segments or len(set(freed)) < len(freed)):
            skipped.add("allocations")
        return skipped

    def _unfinished_frees(self) -> list[Item]:
        """Of blocks that the program has let go of, and that still wait for another stream."""
        latest = {event["addr"]: event for event in self._events if event["action"] in ("alloc", self._frees)}
        waiting = [one for address, one in latest.items() if one["action"] == "alloc" and address not in self._final]
        return [one | {"action": self._frees} for one in waiting]

    def _keep_what_is_known(self, events: list[Item]) -> None:
        if "segments" in self.skipped:
            self.history.peak_reserved = self.history.timeline = None
        if self.skipped == {"segments"}:
            return
        self.history.peak = self.history.timeline = None
        for event in events:
            figures = {"alloc": self.allocated, self._frees: self.freed}.get(event["action"])
            if figures is not None:
                figures[self._stacks.path_of(event.get("frames"))] += rounded(event["size"])
        for path in self._stacks.paths:
            if holding := path.holdings.get(self.name):
                holding.at_peak = 0

    def _rewind(self, segments: list[Item]) -> None:
        self._reserved = sum(segment["total_size"] for segment in segments)
        first_segments = {one["address"]: one["total_size"] for one in segments if not one.get("is_expandable")}
        older: dict[int, Item] = dict(self._final)
        self._last_allocations: dict[int, Item] = {}  # the events that made the final blocks
        for event in reversed(self._events):
            action = event["action"]
            if action == "alloc":
                block = older.pop(event["addr"], None)
                if block is not None and block is self._final.get(event["addr"]):
                    self._last_allocations[event["addr"]] = event
            elif action == self._frees:
                older[event["addr"]] = event
            elif action in _RESERVING:
                self._reserved -= _RESERVING[action] * event["size"]
                if action == "segment_alloc":
                    first_segments.pop(event["addr"], None)
                elif action == "segment_free":
                    first_segments[event["addr"]] = event["size"]

        for address, size in first_segments.items():
            self._layout.add_segment(address, size)
        for address, item in older.items():
            self._layout.occupy(address, item.get("requested_size") or item["size"])
        for address, item in older.items():
            if item is not self._final.get(address):
                self._add_block(address, self._layout.size_of(address, item["size"]), _OLDER)
                continue
            frames = item.get("frames") or (item.get("history") or [{}])[0].get("frames")
            self.lost_early_events |= bool(frames)  # it was recorded, and yet no event made it
            self._add_block(address, item["size"], self._stacks.path_of(frames) if frames else _OLDER)

    def _add_block(self, address: int, size: int, path: int) -> None:
        self._blocks[address] = _Block(size, path)
        self._live[path] += size

    def _play(self) -> DeviceHistory:
        if not self.has_history:
            self._hand_over(Counter())
            return DeviceHistory(self._level, self._level)
        timeline = _Timeline(len(self._events) // _TIMELINE_BUCKETS + 1)
        timeline.add(0, self._level, self._reserved, ROOT)
        peak, peak_reserved = self._level, self._reserved
        # Each path's bytes at the peak are noted only when they next change, so that a new peak costs nothing.
        since_peak: dict[int, int] = {}
        for number, event in enumerate(self._events, start=1):
            path = self._apply(event, since_peak)
            if path is None:
                continue
            if self._level > peak:
                peak = self._level
                since_peak.clear()
            peak_reserved = max(peak_reserved, self._reserved)
            timeline.add(number, self._level, self._reserved, path)
        self._hand_over(Counter({**self._live, **since_peak}))
        moments = [Moment(*point[:3], self._stacks.paths[point[3]].location) for point in timeline.points()]
        return DeviceHistory(self._start, self._level, peak, peak_reserved, len(self._events), moments)

    def _apply(self, event: Item, since_peak: dict[int, int]) -> int | None:
        """Gives the event's path, or None if it changed no total."""
        action = event["action"]
        if action in ("free_completed", "free"):
            self._layout.vacate(event["addr"])
        if action not in ("alloc", self._frees, "oom") and action not in _RESERVING:
            return None
        path = self._stacks.path_of(event.get("frames"))
        if action == "alloc":
            size = self._size_of(event)
            if path == ROOT and self._last_allocations.get(event["addr"]) is event:
                path = self._stacks.path_of(self._final[event["addr"]].get("frames"))  # with context="state"
            since_peak.setdefault(path, self._live[path])
            self._add_block(event["addr"], size, path)
            self._level += size
            self.allocated[path] += size
            has_room = self._level <= self._reserved and (self._has_pages or self._layout.holds(event["addr"]))
            self._lacks_a_segment |= not has_room
        elif action == self._frees:
            size, owner = self._blocks.pop(event["addr"])
            since_peak.setdefault(owner, self._live[owner])
            self._live[owner] -= size
            self._level -= size
            self.freed[path] += size
            # Unless stacks were recorded for all contexts, a free repeats the stack of the block's allocation.
            self.frees_have_stacks |= path not in (ROOT, owner) and owner != _OLDER
        elif action == "oom":
            self._fail(event, path)
        else:
            self._reserve(event, path)
        return path

    def _size_of(self, event: Item) -> int:
        address, request = event["addr"], event["size"]
        size = self._layout.size_of(address, request)
        self._layout.occupy(address, request)
        if self._last_allocations.get(address) is not event:
            return size
        true_size: int = self._final[address]["size"]
        self.sizes_differ |= size != true_size
        return true_size

    def _reserve(self, event: Item, path: int) -> None:
        change = _RESERVING[event["action"]] * event["size"]
        self._reserved += change
        self.reserving[path] += change
        if event["action"] == "segment_alloc":
            self._layout.add_segment(event["addr"], event["size"])
        elif event["action"] == "segment_free":
            self._layout.remove_segment(event["addr"])

    def _fail(self, event: Item, path: int) -> None:
        by_line: Counter[int | None] = Counter()
        largest: dict[int | None, int] = {}
        for owner, size in self._live.most_common():
            if owner > ROOT and size:
                by_line[self._stacks.paths[owner].location] += size
                largest.setdefault(self._stacks.paths[owner].location, owner)
        room = event.get("device_free") or 0
        failure = Failure(self.name, path, rounded(event["size"]), self._level, self._reserved, room, fatal=None)
        failure.holders = [(largest[line], size) for line, size in by_line.most_common(_MOST_HOLDERS)]
        failure.unowned = self._level - by_line.total()
        if len(self.failures) == _MOST_FAILURES:  # the first and the latest are kept, and all are counted
            dropped = self.failures.pop(_MOST_FAILURES // 2)
            self.failures[_MOST_FAILURES // 2].count += dropped.count
        self.failures.append(failure)

    def _hand_over(self, at_peak: Counter[int]) -> None:
        for path in self._live.keys() - {_OLDER}:
            self._stacks.paths[path].holdings[self.name] = Holding(self._live[path], at_peak[path])


def _blocks_in_use(segments: list[Item]) -> list[tuple[int, Item]]:
    """With their addresses, which old releases leave to be added up."""
    found = []
    for segment in segments:
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                found.append((block.get("address", address), block))
            address += block["size"]
    return found


_Point = tuple[int, int, int, int]  # an event's number, the allocated and reserved bytes, and a path


class _Timeline:
    """Keeps the highest and the lowest point of each stretch of events, so that thinning never loses the peak."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._highs: dict[int, _Point] = {}
        self._lows: dict[int, _Point] = {}
        self._last: _Point = (0, 0, 0, ROOT)

    def add(self, number: int, allocated: int, reserved: int, path: int) -> None:
        point = self._last = number, allocated, reserved, path
        stretch = number // self._width
        if allocated > self._highs.setdefault(stretch, point)[1]:
            self._highs[stretch] = point
        if allocated < self._lows.setdefault(stretch, point)[1]:
            self._lows[stretch] = point

    def points(self) -> list[_Point]:
        return sorted({*self._highs.values(), *self._lows.values(), self._last})
