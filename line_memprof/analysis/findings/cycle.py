"""Blocks that a reference cycle keeps until the collector runs."""

from __future__ import annotations

from collections import defaultdict

from line_memprof.analysis import paths
from line_memprof.analysis.findings import growth
from line_memprof.analysis.findings.notable import is_notable
from line_memprof.data.findings import Cycle, Finding, Growth
from line_memprof.data.recording import Grip, Holding, Recording


def find(recording: Recording) -> list[Finding]:
    return [*_still_held(recording), *_collected(recording)]


def _still_held(recording: Recording) -> list[Cycle]:
    return [
        Cycle(
            place=one.place,
            edit=one.edit,
            device=one.device,
            bytes=one.bytes,
            through=one.keeper.name,
        )
        for one in (growth.find(recording) if recording.keepers else ())
        if isinstance(one, Growth) and one.keeper and one.keeper.grip is Grip.CYCLE
    ]


def _collected(recording: Recording) -> list[Cycle]:
    by_line: dict[tuple[int, str], dict[int, Holding]] = defaultdict(dict)
    for index, path in enumerate(recording.paths):
        for device, holding in path.holdings.items():
            # Deleting a model and then collecting is the usual way to drop one.
            if path.location is not None and holding.collected and holding.at_peak and not holding.is_model:
                by_line[path.location, device][index] = holding

    findings = []
    for (location, device), holdings in by_line.items():
        sizes = {index: min(one.collected, one.at_peak) for index, one in holdings.items()}
        size, blocks = sum(sizes.values()), sum(one.collected_blocks for one in holdings.values())
        if blocks > 1 and is_notable(recording, device, size):
            largest = max(sizes, key=lambda index: sizes[index])
            edit = paths.caller_of(recording, largest) or paths.users_line(recording, largest)
            place = recording.locations[location].place
            findings.append(Cycle(place=place, edit=edit, device=device, bytes=size, through=None))
    return findings
