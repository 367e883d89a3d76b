"""Shrinks the key-value cache, or does without it."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.data.blocks import Origin
from line_memprof.data.findings import KnownBlock
from line_memprof.remedies._way import Evidence, Way, finding_of


def ways(evidence: Evidence) -> Iterator[Way]:
    yield Way(
        "Pass use_cache=False while training.", finding_of(KnownBlock, origin=Origin.KEY_VALUE_CACHE, is_training=True)
    )
    yield Way(
        'Generate for fewer or shorter sequences at once, or pass cache_implementation="offloaded" or "quantized".',
        finding_of(KnownBlock, origin=Origin.KEY_VALUE_CACHE),
    )
