"""Has CUDA graphs share their memory."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.data.findings import Reserve
from line_memprof.remedies._way import Evidence, Way, finding_of


def ways(evidence: Evidence) -> Iterator[Way]:
    yield Way(
        "Give every capture the same pool=torch.cuda.graph_pool_handle(), if the graphs never replay at the same time.",
        finding_of(Reserve, where=Reserve.Where.POOLS),
    )
