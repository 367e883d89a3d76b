"""Keeps torch from rounding pinned host memory up."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.data.findings import PinnedRounding
from line_memprof.remedies._way import Evidence, Way, finding_of
from line_memprof.remedies.expandable_segments import VARIABLE, with_setting

_POWERS_OF_TWO = "pieces whose sizes are powers of two"
_FIRST_WITH_THRESHOLD = (2, 14)  # torch refuses an allocator option that it does not know


def ways(evidence: Evidence) -> Iterator[Way]:
    if evidence.torch_version >= _FIRST_WITH_THRESHOLD:
        settings = with_setting(evidence.option("allocator"), "pinned_max_round_threshold_mb:1")
        words = f"Set {VARIABLE}={settings}, or pin {_POWERS_OF_TWO}."
    else:
        words = f"Pin {_POWERS_OF_TWO}, or cut several tensors from one such buffer."
    yield Way(words, finding_of(PinnedRounding))
