"""Keeps each process to its own card."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.data.findings import WrongDevice
from line_memprof.remedies._way import Evidence, Way, finding_of


def ways(evidence: Evidence) -> Iterator[Way]:
    yield Way(
        "Hide the other cards with CUDA_VISIBLE_DEVICES, or keep this line to the process's own, with "
        "torch.cuda.set_device before it.",
        finding_of(WrongDevice, has_only_context=True),
    )
    yield Way(
        "Call torch.cuda.set_device(local_rank) before this line, or name the rank's own device here.",
        finding_of(WrongDevice, is_loaded=False),
    )
