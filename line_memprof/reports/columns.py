"""The columns that show a line's bytes."""

from __future__ import annotations

from line_memprof.data.schema import Line

TITLES = {
    "net": "Mem",
    "peak": "Peak",
    "allocated": "Allocated",
    "freed": "Freed",
    "reserved": "Reserved",
    "at_peak": "At Peak",
    "live": "Live",
    "collected": "Collected",
    "backward": "Backward",
    "outside": "Outside",
    "pinned": "Pinned",
}
ALWAYS_SHOWN = ("net", "peak")


def field_named(name: str, *others: str) -> str:
    field = name.strip().lower().replace("-", "_").replace(" ", "_")
    field = "net" if field == "mem" else field
    if field not in TITLES and field not in others:
        raise ValueError(f"There is no column {name!r}. Choose from {', '.join((*TITLES, *others))}.")
    return field


def is_from_snapshot(line: Line) -> bool:
    return line["hits"] is None and not line["compiled"]


def hits_text(line: Line) -> str:
    """Compiled lines do not run one by one, so they have a word in place of a count."""
    if line["hits"] or not line["compiled"]:
        return "?" if line["hits"] is None else str(line["hits"] or "")
    return "fused" if line.get("fused") else "compiled"


def value(line: Line, device: str, field: str) -> int | None:
    """Zero if nothing happened to the line on that device, None if the figure was not measured."""
    if field == "hits":
        return line["hits"]
    if field == "pinned":  # it is the host's, so it is the same for every device
        return line.get("pinned")
    memory = line["memory"].get(device)
    if field in ("backward", "outside") and "tensors" not in line:  # only `explain` records them
        return None
    if field == "outside" and "pinned" not in line:  # a profile from before either was recorded
        return None
    # A snapshot does not know what the cycle collector freed.
    is_absent_zero = memory is not None and memory["freed"] is not None and not is_from_snapshot(line)
    return memory.get(field, 0 if is_absent_zero else None) if memory else 0  # type: ignore[return-value]


def total(lines: list[Line], device: str, field: str) -> int:
    values = [value(line, device, field) or 0 for line in lines]
    return max(values, default=0) if field == "peak" else sum(values)
