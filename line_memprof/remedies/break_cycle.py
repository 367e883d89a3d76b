"""Lets tensors go as soon as nothing uses them, and not when the cycle collector runs."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.data.findings import Cycle, Pileup
from line_memprof.data.recording import Grip
from line_memprof.remedies._way import Evidence, Way, any_of, finding_of


def ways(evidence: Evidence) -> Iterator[Way]:
    yield Way(
        "Break the cycle (a stored bound method, closure or exception is the usual one), or use a weakref.",
        any_of(finding_of(Cycle), finding_of(Pileup, held_by=Grip.CYCLE)),
    )
    yield Way(
        "Use torch.autograd.grad instead of backward(create_graph=True), or set each .grad to None afterwards.",
        finding_of(Pileup, held_by=Grip.GRADIENT_CYCLE),
    )
