"""Keeps an error's message, and not its traceback."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.data.findings import Pileup
from line_memprof.data.recording import Grip
from line_memprof.remedies._way import Evidence, Way, finding_of


def ways(evidence: Evidence) -> Iterator[Way]:
    yield Way(
        "Keep str(error) instead: an exception keeps every variable of the frames that it left.",
        finding_of(Pileup, held_by=Grip.TRACEBACK),
    )
