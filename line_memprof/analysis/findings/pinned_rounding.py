"""Pinned host memory of which much is rounding."""

from __future__ import annotations

from collections import defaultdict

from line_memprof.analysis import paths
from line_memprof.data.findings import Finding, PinnedRounding
from line_memprof.data.recording import PinnedHost, Recording

_SHARE = 0.2  # of all that was pinned at once
_LEAST_BYTES = 2**24


def find(recording: Recording) -> list[Finding]:
    by_line: dict[int, list[PinnedHost]] = defaultdict(list)
    for one in recording.pinned or ():
        if (location := recording.paths[one.path].location) is not None:
            by_line[location].append(one)
    notable = max(_LEAST_BYTES, _SHARE * sum(one.at_peak for one in recording.pinned or ()))
    return [
        PinnedRounding(
            place=recording.locations[location].place,
            edit=paths.users_line(recording, max(group, key=_waste).path),
            device="host",
            bytes=waste,
            requested=sum(one.requested or 0 for one in group),
        )
        for location, group in by_line.items()
        if (waste := sum(map(_waste, group))) >= notable
    ]


def _waste(pinned: PinnedHost) -> int:
    return 0 if pinned.requested is None else pinned.at_peak - pinned.requested
