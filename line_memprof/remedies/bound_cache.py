"""Limits what a function's cache keeps."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.data.findings import Pileup
from line_memprof.data.recording import Grip
from line_memprof.remedies._way import Evidence, Way, finding_of


def ways(evidence: Evidence) -> Iterator[Way]:
    yield Way(
        "lru_cache keeps each call's arguments and result: remove it, give it a small maxsize, or call cache_clear().",
        finding_of(Pileup, held_by=Grip.CACHED_FUNCTION),
    )
