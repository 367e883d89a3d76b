"""Reads a snapshot into a Recording. What it lacks is None, and its warnings say why."""

from __future__ import annotations

import contextlib
import gc
import io
import os
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from line_memprof.data.places import short_path
from line_memprof.data.recording import ROOT, Location, PinnedHost, Recording, Traffic
from line_memprof.errors import ProfileFileError
from line_memprof.sizes import readable
from line_memprof.sources.snapshot import unpickling
from line_memprof.sources.snapshot.listings import functions_of
from line_memprof.sources.snapshot.replay import Item, Replay
from line_memprof.sources.snapshot.stacks import Stacks

_RECORD = "Call torch.cuda.memory._record_memory_history() at the start of the program"
_FILES_NAMED = 3
MOST_ENTRIES = 20 * 10**6  # a real snapshot of the largest size has about 14 million


def read(stream: io.BufferedReader, path: str) -> Recording:
    with _no_collections():
        snapshot = unpickling.unpickle(stream, path)
        if isinstance(snapshot, list) and all(isinstance(one, dict) and "blocks" in one for one in snapshot):
            snapshot = {"segments": snapshot}  # what torch.cuda.memory_snapshot() gives
        if not isinstance(snapshot, dict) or not isinstance(snapshot.get("segments"), list):
            raise unpickling.not_a_snapshot(path)
        try:
            if _count_entries(snapshot) > MOST_ENTRIES:
                raise unpickling.too_large(path, f"the limit is {MOST_ENTRIES // 10**6} million events and blocks")
            return record(snapshot, os.path.dirname(path))
        except ProfileFileError:
            raise
        except (KeyError, TypeError, AttributeError, IndexError, ValueError):
            raise unpickling.damaged(path) from None


def _count_entries(snapshot: dict[str, Any]) -> int:
    """A pickle can repeat an entry in two bytes, so its size does not bound the work."""
    segments = snapshot["segments"] + (snapshot.get("host_segments") or [])
    events = sum(map(len, [*(snapshot.get("device_traces") or []), snapshot.get("host_traces") or []]))
    return len(segments) if len(segments) > MOST_ENTRIES else events + sum(len(one["blocks"]) + 1 for one in segments)


@contextlib.contextmanager
def _no_collections() -> Iterator[None]:
    """A snapshot is millions of containers with no cycles. Searching them for some would take most of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def record(snapshot: dict[str, Any], folder: str) -> Recording:
    segments: dict[int, list[Item]] = defaultdict(list)
    for segment in snapshot["segments"]:
        segments[int(segment.get("device", 0))].append(segment)
    events = dict(enumerate(snapshot.get("device_traces") or []))
    # torch notes the taking of a snapshot as an event of device 0, even if that was never used.
    used = {*segments, *(at for at, own in events.items() if any(one["action"] != "snapshot" for one in own))}
    stacks = Stacks()
    replays = [Replay(f"cuda:{at}", segments[at], events.get(at, []), stacks) for at in sorted(used)]

    host_segments, host_events = snapshot.get("host_segments") or [], snapshot.get("host_traces") or []
    pinned = (
        _pinned(Replay("host", host_segments, host_events, stacks), stacks) if host_segments or host_events else None
    )

    functions, missing = functions_of(stacks.lines, folder)
    recording = Recording(
        functions=list({id(function): function for function in functions}.values()),
        locations=[
            Location(function, line[2], hits=None) for function, line in zip(functions, stacks.lines, strict=True)
        ],
        paths=stacks.paths,
        pinned=pinned,
        devices={replay.name: replay.history for replay in replays},
        failures=[failure for replay in replays for failure in replay.failures],
    )
    knows_frees = any(replay.frees_have_stacks for replay in replays) or not any(replay.freed for replay in replays)
    for replay in replays:
        _add_traffic(recording, stacks, replay, knows_frees)
    recording.warnings = _warnings(replays, stacks, missing, knows_frees, snapshot.get("allocator_settings") or {})
    return recording


def _add_traffic(recording: Recording, stacks: Stacks, replay: Replay, knows_frees: bool) -> None:
    """A line's figures include its callees'. Its own peak is unknown, since its executions cannot be told apart."""
    totals: dict[int | None, list[int]] = defaultdict(lambda: [0, 0, 0])
    owners = (index for index, path in enumerate(stacks.paths) if replay.name in path.holdings)
    for path in {*replay.allocated, *replay.freed, *replay.reserving, *owners, *(one.path for one in replay.failures)}:
        for step in stacks.ancestry(path):
            total = totals[stacks.paths[step].location]
            for at, figures in enumerate((replay.allocated, replay.freed, replay.reserving)):
                total[at] += figures[path]
    for index, location in enumerate(recording.locations):
        if index in totals:
            allocated, freed, reserved = totals[index]
            known = Traffic(allocated, freed if knows_frees else None, reserved if knows_frees else None, peak=None)
            if "frees" in replay.skipped:
                known.freed = None
            if "allocations" in replay.skipped:
                known.allocated = None
            if "segments" in replay.skipped:
                known.reserved = None
            location.traffic[replay.name] = known if replay.has_history else Traffic(None, None, None, None)


def _pinned(host: Replay, stacks: Stacks) -> list[PinnedHost]:
    """A snapshot has the rounded sizes alone. The host is no device, so its holdings are taken off the paths."""
    holdings = {
        index: path.holdings.pop(host.name) for index, path in enumerate(stacks.paths) if host.name in path.holdings
    }
    return [
        PinnedHost(index, one.live, one.at_peak or one.live * (host.history.peak is None), None)
        for index, one in holdings.items()
    ]


def _skipping_notice(replay: Replay) -> str:
    lost = "its highest reserve is" if replay.skipped == {"segments"} else "its peak, and what held memory then, are"
    errors = " Its errors are shown with what was alive at the end." * bool(
        replay.failures and replay.history.peak is None
    )
    return (
        f"The history of {replay.name} lacks its {' and '.join(sorted(replay.skipped))}, so {lost} not known.{errors} "
        "Record it without skip_actions."
    )


def _warnings(
    replays: list[Replay], stacks: Stacks, missing: list[str], knows_frees: bool, settings: Item
) -> list[str]:
    warnings = [
        "This is one of torch's snapshots. It has no hits and no peak for a line. What has no Python stack, such as a "
        "backward pass, counts as outside profiled lines. Run the program under `memprof` for those."
    ]
    if not replays:
        warnings.append("It holds no CUDA memory and no events.")
    if any(replay.frees_are_late for replay in replays):
        warnings.append("It lacks free_requested, so a block that waited for another stream counts for too long.")
    for replay in replays:
        if replay.skipped:
            warnings.append(_skipping_notice(replay))
        elif not replay.has_history:
            warnings.append(
                f"It has no history of {replay.name}, so only what was alive at the end is known. {_RECORD}."
            )
        elif replay.begins_mid_run:
            cause = (
                "max_entries or skip_actions dropped events"
                if replay.lost_early_events
                else "it began late or was trimmed"
            )
            warnings.append(
                f"The history of {replay.name} was cut short: {cause}. It starts with {readable(replay.history.start)} "
                f"allocated, and an earlier peak may have been higher. {_RECORD}, with a larger max_entries."
            )
    if len(stacks.paths) == ROOT + 1 and any(replay.has_history for replay in replays):
        warnings.append("It has no Python stacks, so no line owns anything. Record it with stacks='python' or 'all'.")
    elif not knows_frees and not any(replay.skipped for replay in replays):
        warnings.append("It does not say which lines freed memory, so Mem is unknown. Record it with context='all'.")
    rounds = any((settings.get("roundup_power2_divisions") or {}).values()) or settings.get("max_split_size", -1) > 0
    if rounds or any(replay.sizes_differ for replay in replays):
        warnings.append("The allocator's settings changed the sizes of blocks, so those of freed ones may be too low.")
    if missing:
        names = ", ".join(map(short_path, missing[:_FILES_NAMED])) + " and others" * (len(missing) > _FILES_NAMED)
        warnings.append(
            f"The source of {names} was not found, or has changed since. Put the files beside the snapshot to see it."
        )
    return warnings
