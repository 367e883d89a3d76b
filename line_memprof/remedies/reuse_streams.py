"""Needs fewer or smaller workspaces of cuBLAS's."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.data.blocks import Origin
from line_memprof.data.findings import KnownBlock
from line_memprof.remedies._way import Evidence, Way, finding_of


def ways(evidence: Evidence) -> Iterator[Way]:
    yield Way(
        "Reuse a few streams and threads, or set CUBLAS_WORKSPACE_CONFIG=:4096:2 to make each smaller.",
        finding_of(KnownBlock, origin=Origin.CUBLAS),
    )
