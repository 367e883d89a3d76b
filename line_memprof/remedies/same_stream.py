"""Lets all work use the same stream's cache."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.data.findings import Reserve
from line_memprof.remedies._way import Evidence, Way, finding_of


def ways(evidence: Evidence) -> Iterator[Way]:
    yield Way(
        "Run this on the current stream, or call torch.cuda.empty_cache() once the side stream is done.",
        finding_of(Reserve, where=Reserve.Where.STREAMS),
    )
