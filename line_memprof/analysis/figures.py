"""A profile's figures: those of each line, device, call path and out-of-memory error."""

from __future__ import annotations

import operator
from typing import cast

from line_memprof.analysis import paths, request, shares, values
from line_memprof.analysis.verdict import add_doubts, possible_error, verdict
from line_memprof.data import schema
from line_memprof.data.profile import key_of
from line_memprof.data.recording import ROOT, DeviceHistory, Failure, Location, Moment, Recording, Traffic, with_callers


def document(recording: Recording) -> schema.Document:
    """Its findings are still to be added, since their remedies are chosen by what it holds."""
    # A profile's run comes early in its file, where session/outputs.py looks for it.
    opening = {"format": schema.FORMAT_NAME, "format_version": schema.FORMAT_VERSION}
    result = cast("schema.Document", opening | ({"run": recording.run} if recording.run else {}))
    result["dry_run"] = recording.dry_run
    result["measured"] = recording.measured
    result["warnings"] = recording.warnings
    result["devices"] = {name: _device(recording, name, history) for name, history in recording.devices.items()}
    result["host"] = _host(recording)
    result["functions"] = sorted(recording.functions, key=key_of)
    result["lines"] = _lines(recording)
    result["call_paths"] = _call_paths(recording)
    result["ooms"] = [_out_of_memory(recording, failure) for failure in recording.failures]
    result["findings"] = []
    if recording.calls:
        result["calls"] = [call.saved() for call in recording.calls]
    if recording.options:
        result["options"] = recording.options
    if recording.other_files:
        result["other_files"] = recording.other_files
    if recording.cells:
        result["cells"] = recording.cells
    if recording.lower_bound:
        result["lower_bound"] = True
    if judged := verdict(recording):
        result["verdict"] = judged
    if recording.coverage:
        result["coverage"] = recording.coverage
    if recording.serving:
        result["serving"] = recording.serving
    if recording.work:
        result["work"] = recording.work
    if recording.uncomputed_reads:
        result["uncomputed_reads"] = recording.uncomputed_reads
    if not recording.will_run_again:
        add_doubts(result, values.without_second_run(recording.uncomputed_reads))
    if recording.modules is not None:
        result["modules"] = recording.modules
    return result


def _host(recording: Recording) -> schema.Host:
    pinned = recording.pinned
    requests = [one.requested for one in pinned or ()]
    return {
        "peak_rss": recording.peak_rss,
        "peak_pinned": None if pinned is None else sum(one.at_peak for one in pinned),
        "pinned_requested": None if pinned is None or None in requests else sum(filter(None, requests)),
    }


def _device(recording: Recording, name: str, history: DeviceHistory) -> schema.Device:
    device: schema.Device = {
        "start": history.start,
        "peak": history.peak,
        "end": history.end,
        "peak_reserved": history.peak_reserved,
        "at_peak_older": None,
        "at_peak_unprofiled": None,
    }
    if history.peak is not None:
        owned = [path.holdings[name].at_peak if name in path.holdings else 0 for path in recording.paths]
        device["at_peak_older"], device["at_peak_unprofiled"] = history.peak - sum(owned), owned[ROOT]
    if census := history.at_peak:
        device["at_peak_kinds"], device["at_peak_shares"] = shares.kinds(census), shares.shares(recording, census)
        device["peak_phase"], device["peak_step"] = census.phase, census.step
        device["peak_stack"] = paths.stack(recording, census.path)
    if pools := shares.graph_pools(recording, history.reserve):
        device["graph_pools"] = pools
    if history.asleep and history.asleep["most"]:
        device["asleep"] = history.asleep
    if history.phases is not None:
        device["phases"] = dict(history.phases)
    if history.timeline is not None:
        device["timeline"] = _timeline(recording, history.timeline, history.events_per_stretch)
        if time := next((one.time for one in history.timeline if one.allocated == history.peak), None):
            device["peak_seconds"] = time.seconds
    if recording.has_outside:
        device["outside_shares"] = shares.outside(recording, name)
    if history.footprint is not None:
        device["footprint"] = history.footprint.copy()
    if any((error := possible_error(recording, history)).values()):
        device["possible_error"] = error
    return device


def _timeline(recording: Recording, moments: list[Moment], events_per_stretch: int | None) -> schema.Timeline:
    locations = sorted({moment.location for moment in moments if moment.location is not None})
    position: dict[int | None, int] = {location: at for at, location in enumerate(locations)}
    timeline: schema.Timeline = {
        "points": [[one.event, one.allocated, one.reserved, position.get(one.location, -1)] for one in moments],
        "places": [recording.locations[location].place for location in locations],
    }
    if times := [one.time for one in moments if one.time]:
        timeline["seconds"], timeline["steps"] = [one.seconds for one in times], [one.step for one in times]
        timeline["phases"] = [one.phase for one in times]
    if events_per_stretch:
        timeline["events_per_stretch"] = events_per_stretch
    return timeline


def _lines(recording: Recording) -> list[schema.Line]:
    lines = [_line(recording, location) for location in recording.locations]

    def memory_of(location: int, device: str) -> schema.Memory:
        memories = lines[location]["memory"]
        if device not in memories:
            memories[device] = _memory(Traffic(), recording, device)
            lines[location]["memory"] = memories = {one: memories[one] for one in recording.devices if one in memories}
        return memories[device]

    for path in recording.paths:
        for device, holding in path.holdings.items():
            if path.location is not None and (holding.at_peak or holding.live) and device in recording.devices:
                memory = memory_of(path.location, device)
                if memory["at_peak"] is not None:
                    memory["at_peak"] += holding.at_peak
                if memory["live"] is not None:
                    memory["live"] += holding.live
    if recording.has_operators:
        for (location, device), size in paths.with_callees(recording, lambda one: one.backward).items():
            if size and device in recording.devices:
                memory_of(location, device)["backward"] = size
    if recording.has_outside:
        for (location, device), size in paths.with_callees(recording, lambda one: one.outside).items():
            if size and device in recording.devices:
                memory_of(location, device)["outside"] = size
    for one in recording.pinned or ():
        for location in paths.locations_reached(recording, one.path):
            lines[location]["pinned"] = (lines[location]["pinned"] or 0) + one.net
    return sorted(lines, key=operator.itemgetter("file", "first_line", "function", "lineno"))


def _line(recording: Recording, location: Location) -> schema.Line:
    line: schema.Line = {
        "file": location.function["file"],
        "function": location.function["name"],
        "first_line": location.function["first_line"],
        "lineno": location.lineno,
        "source": location.source,
        "hits": location.hits,
        "compiled": location.compiled,
        "memory": {},
        "pinned": None if recording.pinned is None else 0,
    }
    for device in recording.devices if location.traffic else ():
        if traffic := location.traffic.get(device):
            line["memory"][device] = _memory(traffic, recording, device)
    if location.fused:
        line["fused"] = True
    if location.fused_with:
        line["fused_with"] = location.fused_with
    if recording.explain:
        line["tensors"] = [output.tensor for output in location.outputs]
    return line


def _memory(traffic: Traffic, recording: Recording, device: str) -> schema.Memory:
    """What a line's paths hold is still to be added."""
    net = None if traffic.allocated is None or traffic.freed is None else traffic.allocated - traffic.freed
    # Totals that are read between lines give the net change alone.
    known = traffic if recording.has_blocks else Traffic(None, None, None, None)
    memory: schema.Memory = {
        "net": net,
        "allocated": known.allocated,
        "freed": known.freed,
        "peak": known.peak,
        "reserved": known.reserved,
        "at_peak": None if recording.devices[device].peak is None else 0,
        "live": 0 if recording.has_blocks else None,
    }
    if recording.explain:
        memory["backward"] = 0 if recording.has_operators else None
        memory["outside"] = 0 if recording.has_outside else None
    if known.collected:
        memory["collected"] = known.collected
    return memory


def _call_paths(recording: Recording) -> list[schema.CallPath]:
    """Only the paths that own something, and those that lead to them."""
    owners = {
        index for index, path in enumerate(recording.paths) for one in path.holdings.values() if one.at_peak or one.live
    }
    needed = with_callers(recording.paths, owners)
    position: dict[int | None, int] = {}
    result: list[schema.CallPath] = []
    for index, path in enumerate(recording.paths):
        if index in needed and path.location is not None:
            position[index] = len(result)
            result.append(
                {
                    **recording.locations[path.location].place,
                    "parent": position.get(path.parent),
                    "at_peak": {device: one.at_peak for device, one in path.holdings.items() if one.at_peak},
                    "live": {device: one.live for device, one in path.holdings.items() if one.live},
                }
            )
    return result


def _out_of_memory(recording: Recording, failure: Failure) -> schema.OutOfMemory:
    place = paths.place_of(recording, failure.path)
    error: schema.OutOfMemory = {
        "device": failure.device,
        "requested": failure.requested,
        "allocated": failure.allocated,
        "reserved": failure.reserved,
        "free": failure.room,
        "fatal": failure.fatal,
        "count": failure.count,
        "file": place["file"] if place else None,
        "function": place["function"] if place else None,
        "lineno": place["lineno"] if place else None,
        "via": paths.caller_of(recording, failure.path),
        "holders": [
            {**paths.locations_on(recording, path)[0].place, "bytes": size, "via": paths.caller_of(recording, path)}
            for path, size in failure.holders
        ],
        "unowned": failure.unowned,
    }
    if census := failure.census:
        error["kinds"], error["shares"] = shares.kinds(census), shares.shares(recording, census)
        error["phase"], error["step"], error["stack"] = census.phase, census.step, paths.stack(recording, census.path)
        for tensors in shares.tensors_in(recording, [request.as_blocks(failure, census)]):
            error["request"] = tensors
    return error
