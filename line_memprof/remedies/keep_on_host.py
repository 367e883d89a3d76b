"""Moves tensors that wait for a long time to the host."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.data.findings import Idle
from line_memprof.remedies._way import Evidence, Way, any_of, finding_of


def ways(evidence: Evidence) -> Iterator[Way]:
    yield Way(
        "Keep it on the host with .cpu() until it is needed, or del it.",
        any_of(finding_of(Idle, what=Idle.What.WEIGHT_COPY), finding_of(Idle, what=Idle.What.NOT_READ_FOR_LONG)),
    )
