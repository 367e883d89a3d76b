"""Findings that come with `explain`: float32 copies of half-precision tensors, and blocks left to the collector."""

from __future__ import annotations

from collections import Counter

from line_memprof.data.schema import Finding
from line_memprof.sizes import readable
from line_memprof.tracing.figures import Figures, dtype_name

_NOTABLE_SHARE = 0.05  # of the device's peak
_LEAST_BYTES = 2**20


def _is_notable(figures: Figures, device: int, size: int) -> bool:
    peak: int = figures.device({"device": device})["peak"]
    return size >= max(_LEAST_BYTES, _NOTABLE_SHARE * peak)


def upcast_findings(figures: Figures) -> list[Finding]:
    findings: dict[int, Finding] = {}
    for tensor in figures.report["tensors"]:  # each line's largest first
        if (
            tensor["is_upcast"]
            and tensor["line"] not in findings
            and _is_notable(figures, tensor["device"], tensor["bytes"])
        ):
            findings[tensor["line"]] = figures.finding(
                "upcast",
                tensor["line"],
                tensor,
                tensor["bytes"],
                f"{tensor['op']} turns {dtype_name(tensor['input_dtype'])} into float32{tensor['shape']}: "
                f"{readable(tensor['bytes'])}, or {tensor['bytes'] / figures.device(tensor)['peak']:.0%} of the peak. "
                "Cast the float32 operand down instead, or slice or chunk the tensor before it is upcast.",
            )
    return list(findings.values())


def cycle_findings(figures: Figures) -> list[Finding]:
    collected: Counter[tuple[int, int]] = Counter()
    blocks: Counter[tuple[int, int]] = Counter()
    for index, path in enumerate(figures.report["paths"]):
        for owned in path["owned"]:
            # Deleting a model and then collecting is the usual way to drop one.
            if index and owned["collected"] and owned["at_peak"] and not figures.builds_model(index):
                collected[path["line"], owned["device"]] += min(owned["collected"], owned["at_peak"])
                blocks[path["line"], owned["device"]] += owned["collected_blocks"]
    return [
        figures.finding(
            "cycle",
            line_id,
            {"device": device},
            size,
            f"{readable(size)} from this line was freed only when the cycle collector ran: a reference cycle kept it. "
            "Break the cycle (a stored bound method, closure or exception is the usual one), or use a weakref.",
        )
        for (line_id, device), size in collected.items()
        if blocks[line_id, device] > 1 and _is_notable(figures, device, size)
    ]
