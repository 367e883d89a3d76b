"""Has FSDP hold one layer whole at a time."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.data.blocks import Origin
from line_memprof.data.findings import KnownBlock
from line_memprof.remedies._way import Evidence, Way, finding_of


def ways(evidence: Evidence) -> Iterator[Way]:
    yield Way(
        "Shard each layer by itself (fully_shard on each, or an auto_wrap_policy), with reshard_after_forward=True.",
        finding_of(KnownBlock, origin=Origin.GATHERED),
    )
    yield Way(
        "Shard each layer by itself, and do not accumulate under no_sync() or set_requires_gradient_sync(False).",
        finding_of(KnownBlock, origin=Origin.REDUCING),
    )
