"""Whether a dry run's job fits its card."""

from __future__ import annotations

from line_memprof.data.profile import room_for_allocator
from line_memprof.data.recording import DeviceHistory, Recording
from line_memprof.data.schema import Verdict

# What is outside the allocator differs between drivers and cards by a few hundred megabytes.
CLOSE_SHARE = 0.02


def verdict(recording: Recording) -> Verdict | None:
    """That of the device with the least room. None unless this is a whole dry run that used a GPU."""
    if not (recording.dry_run and recording.is_whole_program and recording.run and recording.devices):
        return None
    failed = [one.device for one in recording.failures if one.fatal]
    judged = [_by_size(name, history) for name, history in recording.devices.items()]
    found = min(judged, key=lambda one: (one["device"] not in failed, one["headroom"] or 0))
    if early := after_early_ending(found, recording.run["ending"]):
        return early
    if recording.lower_bound:
        return {**found, "outcome": "unknown", "doubt": "lower_bound"}
    if recording.failures:
        return {**found, "outcome": "too_close", "doubt": "caught_errors"}
    return found


def after_early_ending(found: Verdict, ending: str) -> Verdict | None:
    """What becomes of a verdict by size. None if the job did not end early."""
    if ending == "out_of_memory":
        return {**found, "outcome": "does_not_fit", "needs": None, "headroom": None, "doubt": None}
    if ending in ("exception", "signal"):
        return {**found, "outcome": "unknown", "doubt": "ended_early"}
    return None


def _by_size(name: str, history: DeviceHistory) -> Verdict:
    footprint = history.footprint
    if footprint is None or history.peak_reserved is None:
        return {"outcome": "unknown", "device": name, "needs": None, "headroom": None, "doubt": "not_measured"}
    capacity, outside = footprint["capacity"], footprint["outside"]
    headroom = max(room_for_allocator(footprint) - history.peak_reserved, 0)
    outcome = "fits" if headroom >= CLOSE_SHARE * footprint.get("limit", capacity) else "too_close"
    needs = history.peak_reserved + outside
    return {"outcome": outcome, "device": name, "needs": needs, "headroom": headroom, "doubt": None}
