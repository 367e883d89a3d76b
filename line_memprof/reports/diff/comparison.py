"""The difference between two profiles, as plain data. It is also what `memprof diff --format json` writes."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

from line_memprof.data.profile import ProfileData
from line_memprof.data.schema import Line, Place
from line_memprof.reports import columns
from line_memprof.reports.diff import relevance
from line_memprof.reports.diff.edits import EditedLines, Edits
from line_memprof.reports.diff.matching import Pair, paired_lines

LINE_FIELDS = ("at_peak", "peak", "net")  # in the order in which they rank a line
_DEVICE_FIELDS = ("peak", "peak_reserved", "end", "at_peak_unprofiled", "at_peak_older")


class Change(TypedDict):
    """None where a figure was not measured."""

    old: int | None
    new: int | None
    change: int | None


class LineChange(Place):
    """At its new place, unless it was removed."""

    source: str
    status: Literal["added", "removed", "changed"]  # whether the new profile alone has it, the old alone, or both
    absence: str | None  # why one lacks it: `edited`, `not_run`, or `idle` if it may have run and allocated nothing
    library: bool
    old_lineno: int | None
    fused: bool  # on one side it went into compiled kernels, with no buffer of its own
    device: str
    memory: dict[str, Change]


class Side(TypedDict):
    path: str
    dry_run: bool
    measured: bool
    out_of_memory: bool
    ending: str | None
    warnings: list[str]


class Comparison(TypedDict):
    old: Side
    new: Side
    edits: list[EditedLines]  # those nearest to changed memory first
    devices: dict[str, dict[str, Change]]
    lines: list[LineChange]  # largest change first


def compare(old_path: str, old: ProfileData, new_path: str, new: ProfileData) -> Comparison:
    names = list(dict.fromkeys([*old.document["devices"], *new.document["devices"]]))
    pairs = paired_lines(old.document["lines"], new.document["lines"])
    edits = Edits(old, new)
    lines = [change for name in names for change in _line_changes(pairs, name, old, new, edits)]
    lines.sort(key=lambda line: [-abs(line["memory"][field]["change"] or 0) for field in LINE_FIELDS])
    sizes: relevance.Changes = {}
    for line in lines:
        place, size = (line["file"], line["lineno"]), max(abs(one["change"] or 0) for one in line["memory"].values())
        if line["status"] != "removed":
            sizes[place] = max(sizes.get(place, 0), size)
    return {
        "old": _side(old_path, old),
        "new": _side(new_path, new),
        "edits": relevance.in_order(edits.all, edits.new, sizes),
        "devices": {
            name: {
                field: _change(_device_figure(old, name, field), _device_figure(new, name, field))
                for field in _DEVICE_FIELDS
            }
            for name in names
        },
        "lines": lines,
    }


def _side(path: str, profile: ProfileData) -> Side:
    document = profile.document
    return {
        "path": path,
        "dry_run": document["dry_run"],
        "measured": document["measured"],
        "out_of_memory": any(error["fatal"] is not False for error in document["ooms"]),
        "ending": document["run"]["ending"] if "run" in document else None,
        "warnings": profile.warnings,
    }


def _change(old: int | None, new: int | None) -> Change:
    return {"old": old, "new": new, "change": None if old is None or new is None else new - old}


def _device_figure(profile: ProfileData, name: str, field: str) -> int | None:
    device: Any = profile.document["devices"].get(name)
    return (device[field] if device else 0) if profile.document["measured"] else None


def _line_changes(pairs: list[Pair], device: str, old: ProfileData, new: ProfileData, edits: Edits) -> list[LineChange]:
    def figure(profile: ProfileData, line: Line | None, field: str) -> int | None:
        # A line that did nothing has no figures, so its device says whether its zero is a measured one.
        if _device_figure(profile, device, "end" if field == "net" else "peak") is None:
            return None
        return columns.value(line, device, field) if line else 0

    changes: list[LineChange] = []
    for before, after in pairs:
        line = after or before
        if line is None or not any(one and device in one["memory"] for one in (before, after)):
            continue
        memory = {field: _change(figure(old, before, field), figure(new, after, field)) for field in LINE_FIELDS}
        if any(one["change"] for one in memory.values()):
            changes.append(
                {
                    "file": line["file"],
                    "function": line["function"],
                    "lineno": line["lineno"],
                    "source": line["source"],
                    "status": "changed" if before and after else "added" if after else "removed",
                    "absence": None if before and after else edits.absence(line, is_old=after is None),
                    "library": line["file"] in (edits.new if after else edits.old).libraries,
                    "old_lineno": before["lineno"] if before else None,
                    "fused": any(one and one.get("fused") for one in (before, after)),
                    "device": device,
                    "memory": memory,
                }
            )
    return changes
