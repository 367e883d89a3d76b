"""What a peak was made of: its kinds, and its largest parts."""

from __future__ import annotations

from collections import Counter, defaultdict

from line_memprof.analysis import paths
from line_memprof.data.blocks import KINDS, KNOWN_NAMES, Blocks, Census, Origin, Segments
from line_memprof.data.recording import Location, Recording
from line_memprof.data.schema import GraphPools, Quote, Share, TensorGroup

_MOST_SHARES, _MOST_TENSORS = 20, 4


def kinds(census: Census) -> dict[str, int]:
    totals = dict.fromkeys(KINDS, 0)
    for blocks in census.blocks:
        totals[blocks.kind] += blocks.bytes
    totals["other"] += census.level - sum(totals.values())
    return totals


def shares(recording: Recording, census: Census) -> list[Share]:
    groups: dict[str | int, list[Blocks]] = defaultdict(list)  # by a name, or by a location
    named: dict[str | int | None, Counter[str]] = defaultdict(Counter)  # by location
    for blocks in census.blocks:
        location = None if blocks.path is None else recording.paths[blocks.path].location
        name = KNOWN_NAMES.get(blocks.origin) or ("weights" if blocks.kind == "parameter" else None)
        named[location].update({name: blocks.bytes} if name else {})
        groups[name or ("older" if blocks.path is None else "unprofiled" if location is None else location)].append(
            blocks
        )
    if unlabelled := census.level - sum(one.bytes for one in census.blocks):
        groups["older"].append(Blocks(None, "other", unlabelled, count=0))
    largest = sorted(groups, key=lambda key: -sum(one.bytes for one in groups[key]))[:_MOST_SHARES]
    found = {key: _share(recording, key if isinstance(key, str) else None, groups[key]) for key in largest}
    for key in filter(named.get, largest):
        found[key]["apart"] = dict(named[key])
    return list(found.values())


def graph_pools(recording: Recording, reserve: list[Segments]) -> GraphPools | None:
    pooled = [one for one in reserve if one.pool]
    if not pooled or Origin.CAPTURES_GRAPH not in recording.landmarks:  # a MemPool is private too
        return None
    sizes: Counter[int] = Counter()
    for one in pooled:
        if (location := recording.paths[one.path].location) is not None:
            sizes[location] += one.bytes
    lines = [(recording.locations[at], size) for at, size in sizes.most_common(_MOST_SHARES)]
    return {
        "count": len({one.pool for one in pooled}),
        "reserved": sum(one.bytes for one in pooled),
        "lines": [{**line.place, "source": line.source, "bytes": size} for line, size in lines],
    }


def outside(recording: Recording, device: str) -> list[Share]:
    """The lines that took memory outside the allocator. A library's is listed once for each user's line behind it."""
    found: dict[object, Share] = {}
    for index, path in enumerate(recording.paths):
        if path.location is not None and device in path.holdings and (size := path.holdings[device].outside):
            line, via = _quote(recording.locations[path.location]), _quote(paths.calling_line(recording, index))
            first: Share = {
                "name": None,
                "bytes": 0,
                "count": None,
                "kinds": {},
                "line": line,
                "via": via,
                "tensors": [],
            }
            found.setdefault(repr(first), first)["bytes"] += size
    return sorted((one for one in found.values() if one["bytes"] > 0), key=lambda one: -one["bytes"])[:_MOST_SHARES]


def _share(recording: Recording, name: str | None, group: list[Blocks]) -> Share:
    by_path: Counter[int | None] = Counter()
    by_kind: Counter[str] = Counter()
    for blocks in group:
        by_path[blocks.path] += blocks.bytes
        by_kind[blocks.kind] += blocks.bytes
    path = by_path.most_common(1)[0][0]
    return {
        "name": name,
        "bytes": by_kind.total(),
        "count": sum(one.count for one in group) if all(one.count for one in group) else None,
        "kinds": dict(by_kind.most_common()),
        "line": _quote(next(iter(paths.locations_on(recording, path)), None)),
        "via": _quote(paths.calling_line(recording, path)),
        "tensors": tensors_in(recording, group),
    }


def _quote(location: Location | None) -> Quote | None:
    return {**location.place, "source": location.source} if location else None


def tensors_in(recording: Recording, group: list[Blocks]) -> list[TensorGroup]:
    alike: dict[object, TensorGroup] = {}
    for blocks in group:
        if blocks.dtype is None or blocks.shape is None:
            continue
        forward = _quote(next(iter(paths.locations_on(recording, blocks.forward_path)), None))
        first: TensorGroup = {
            "count": 0,
            "bytes": 0,
            "op": blocks.op or "",
            "shape": blocks.shape,
            "dtype": blocks.dtype,
            "saved_by": blocks.saved_by,
            "forward": forward,
        }
        total = alike.setdefault(repr(first), first)
        total["count"] += blocks.count
        total["bytes"] += blocks.bytes
    return sorted(alike.values(), key=lambda one: -one["bytes"])[:_MOST_TENSORS]
