"""Who owns a device's peak, or what is live."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Literal, NamedTuple

from line_memprof.data.places import LineKey, line_key
from line_memprof.data.profile import ProfileData, passes_blame
from line_memprof.data.schema import Line
from line_memprof.reports import columns


class Owner(NamedTuple):
    line: Line
    bytes: int
    via: Line | None  # for a line in a library or a tiny helper, the user's line that led to most of its bytes


def peak_owners(profile: ProfileData, device: str) -> list[Owner]:
    return _owners(profile, device, "at_peak")


def live_owners(profile: ProfileData, device: str) -> list[Owner]:
    return _owners(profile, device, "live")


def _owners(profile: ProfileData, device: str, field: Literal["at_peak", "live"]) -> list[Owner]:
    """Largest first."""
    document = profile.document
    indirect = {(one["file"], one["name"]) for one in document["functions"] if passes_blame(one)}
    lines = {line_key(line): line for line in document["lines"]}
    user_line: list[LineKey | None] = []  # for each path, the innermost line on it that is the user's
    led_by: dict[LineKey, Counter[LineKey]] = defaultdict(Counter)
    for path in document["call_paths"]:
        inherited = None if path["parent"] is None else user_line[path["parent"]]
        is_indirect = (path["file"], path["function"]) in indirect
        user_line.append(inherited if is_indirect else line_key(path))
        if is_indirect and inherited and device in path[field]:
            led_by[line_key(path)][inherited] += path[field][device]

    owners = []
    for line in document["lines"]:
        if owned := columns.value(line, device, field):
            leaders = led_by.get(line_key(line))
            owners.append(Owner(line, owned, lines.get(leaders.most_common(1)[0][0]) if leaders else None))
    return sorted(owners, key=lambda owner: -owner.bytes)


def fullest_device(profile: ProfileData) -> str | None:
    devices = profile.document["devices"]
    return max(devices, key=lambda name: devices[name]["peak"] or devices[name]["end"], default=None)
