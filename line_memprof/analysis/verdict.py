"""Whether a dry run's job fits its card."""

from __future__ import annotations

from line_memprof.analysis.values import Doubts
from line_memprof.data.places import bare_place
from line_memprof.data.profile import room_for_allocator
from line_memprof.data.recording import DeviceHistory, Recording
from line_memprof.data.schema import Document, PossibleError, Serving, Verdict

# What is outside the allocator differs between drivers and cards by a few hundred megabytes.
CLOSE_SHARE = 0.02
# benchmarks/README.md has the reasons for these two.
_CONVOLUTIONS_SHARE = 0.12  # of the reserve
_BETWEEN_RANKS = 1370 * 2**20


def possible_error(recording: Recording, history: DeviceHistory) -> PossibleError:
    """A transformer's one small convolution must not earn it the margin of a convolutional network."""
    reserved = min(round(_CONVOLUTIONS_SHARE * (history.peak_reserved or 0)), 2 * history.guessed_workspace)
    is_engine = recording.serving is not None and recording.serving["has_own_process"]  # those have been compared
    return {"reserved": reserved, "outside": _BETWEEN_RANKS * (recording.has_peers and not is_engine)}


def margin(capacity: int, error: PossibleError) -> float:
    """The least headroom that earns a plain yes."""
    return max(CLOSE_SHARE * capacity, error["reserved"] + error["outside"])


def engines_headroom(serving: Serving, on_card: int) -> int:
    """What else could be on the card before it would not start. Its cache gives way, down to one request."""
    cache, requests = serving["kv_cache_bytes"], serving["full_requests"]
    if not (cache and requests):
        return on_card
    spare = max(round(cache * (1 - 1 / requests)), 0)
    return spare if serving["sizes_cache_last"] else min(spare, on_card)


def verdict(recording: Recording) -> Verdict | None:
    """That of the device with the least room. None unless this is a whole dry run that used a GPU."""
    if not (recording.dry_run and recording.is_whole_program and recording.run and recording.devices):
        return None
    failed = [failure.device for failure in recording.failures if failure.fatal]
    judged = [_by_size(recording, name, history) for name, history in recording.devices.items()]
    found = min(judged, key=lambda device: (device["device"] not in failed, device["headroom"] or 0))
    unreached = recording.coverage["not_reached"] if recording.coverage else []
    found["complete"] = not unreached
    found["not_reached"] = list(map(bare_place, unreached))
    if early := after_early_ending(found, recording.run["ending"]):
        return early
    if recording.lower_bound:
        return {**found, "outcome": "unknown", "doubt": "lower_bound"}
    if recording.serving and not recording.serving.get("was_rehearsed"):
        return {**found, "outcome": "unknown", "doubt": "ended_early"}
    if recording.failures:
        return {**found, "outcome": "too_close", "doubt": "caught_errors"}
    return found


def after_early_ending(found: Verdict, ending: str) -> Verdict | None:
    """What becomes of a verdict by size. None if the job did not end early."""
    if ending == "out_of_memory":
        return {**found, "outcome": "does_not_fit", "needs": None, "headroom": None, "doubt": None, "complete": False}
    if ending in ("exception", "signal"):
        return {**found, "outcome": "unknown", "doubt": "ended_early", "complete": False}
    return None


def add_doubts(document: Document, doubts: Doubts) -> None:
    document["warnings"] = document["warnings"] + doubts.warnings
    if not doubts.is_lower_bound:
        return
    document["lower_bound"] = True
    if "verdict" in document and document["verdict"]["outcome"] in ("fits", "too_close"):
        document["verdict"] = {**document["verdict"], "outcome": "unknown", "doubt": "lower_bound"}


def _by_size(recording: Recording, name: str, history: DeviceHistory) -> Verdict:
    footprint = history.footprint
    if footprint is None or history.peak_reserved is None:
        return {"outcome": "unknown", "device": name, "needs": None, "headroom": None, "doubt": "not_measured"}
    headroom = max(room_for_allocator(footprint) - history.peak_reserved, 0)
    if recording.serving and recording.serving["has_own_process"]:
        headroom = engines_headroom(recording.serving, headroom)
    least = margin(footprint.get("limit", footprint["capacity"]), possible_error(recording, history))
    needs, outcome = history.peak_reserved + footprint["outside"], "fits" if headroom >= least else "too_close"
    return {"outcome": outcome, "device": name, "needs": needs, "headroom": headroom, "doubt": None}
