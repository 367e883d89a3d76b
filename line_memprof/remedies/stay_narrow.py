"""Leaves half-precision tensors and weights in half precision."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.data.findings import Upcast
from line_memprof.remedies._way import Evidence, Way, finding_of


def ways(evidence: Evidence) -> Iterator[Way]:
    yield Way(
        "Cast the float32 operand down instead, or slice or chunk the tensor before it is upcast.",
        finding_of(Upcast, is_of_weights=False),
    )
    words = "Leave this call out, or recast only the weights that you train."
    if evidence.calls("prepare_for_kbit_training"):
        words += " peft's prepare_model_for_kbit_training is meant for quantised models."
    yield Way(words, finding_of(Upcast, is_of_weights=True))
