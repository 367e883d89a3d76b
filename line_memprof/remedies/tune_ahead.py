"""Keeps autotuning out of the job's own run."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.data.blocks import Origin
from line_memprof.data.findings import KnownBlock
from line_memprof.remedies._way import Evidence, Way, finding_of


def ways(evidence: Evidence) -> Iterator[Way]:
    yield Way(
        "Keep TORCHINDUCTOR_CACHE_DIR between runs, so that tuning is done once, or compile in a mode that tunes less.",
        finding_of(KnownBlock, origin=Origin.AUTOTUNING),
    )
