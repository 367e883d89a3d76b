"""Spares autocast its copies of frozen weights."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.data.blocks import Origin
from line_memprof.data.findings import KnownBlock
from line_memprof.remedies._way import Evidence, Way, finding_of


def ways(evidence: Evidence) -> Iterator[Way]:
    yield Way(
        "Store the weights that you do not train in autocast's dtype, so that they need no copy.",
        finding_of(KnownBlock, origin=Origin.AUTOCAST_COPY),
    )
