"""Has cuDNN choose algorithms with smaller workspaces."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.data.blocks import Origin
from line_memprof.data.findings import KnownBlock
from line_memprof.remedies._way import Evidence, Way, finding_of


def ways(evidence: Evidence) -> Iterator[Way]:
    or_no_search = ", or torch.backends.cudnn.benchmark = False" if evidence.option("cudnn.benchmark") else ""
    yield Way(f"Set CUDNN_CONV_WSCAP_DBG to a limit in MiB{or_no_search}.", finding_of(KnownBlock, origin=Origin.CUDNN))
