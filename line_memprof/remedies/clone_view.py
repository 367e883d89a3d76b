"""Keeps a copy of a small part of a tensor, and not a view of the whole."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.data.findings import Pileup
from line_memprof.data.recording import Grip
from line_memprof.remedies._way import Evidence, Way, finding_of


def ways(evidence: Evidence) -> Iterator[Way]:
    yield Way(
        "A view keeps its whole storage: .clone() the part that you keep.", finding_of(Pileup, held_by=Grip.VIEWS)
    )
