"""A comparison in words, for the terminal and the page."""

from __future__ import annotations

from line_memprof.data.places import short_path, short_place
from line_memprof.reports.diff.comparison import Comparison, LineChange, Side
from line_memprof.reports.diff.edits import EditedLines
from line_memprof.reports.text import DRY_RUN_NOTICE
from line_memprof.sizes import readable

UNOWNED = {
    "at_peak_unprofiled": "allocated outside profiled lines",
    "at_peak_older": "allocated while the profiler was off",
}
_EARLY_ENDINGS = {"exception": "ended with an error", "signal": "was stopped", "running": "had not ended"}
_ABSENCES = {
    ("removed", "edited"): "removed",
    ("removed", "not_run"): "not run",
    ("removed", "idle"): "not run, or no memory",
    ("added", "edited"): "added",
    ("added", "not_run"): "not run before",
    ("added", "idle"): "not run before, or no memory",
}
_NOTABLE_SHARE = 0.05
_OUT_OF_MEMORY = "ran out of memory"


def _cut_short(side: Side, other: Side) -> str | None:
    """Two servers that were both stopped can be compared. One that crashed cannot, with one that did not."""
    if side["out_of_memory"]:
        # A snapshot has no ending, and its errors may have been caught, as cuDNN's are in every run.
        return None if other["out_of_memory"] and not (side["ending"] or other["ending"]) else _OUT_OF_MEMORY
    return _EARLY_ENDINGS.get(side["ending"] or "") if side["ending"] != other["ending"] else None


def _other_branch(comparison: Comparison) -> list[LineChange]:
    """The user's lines that matter, and that only one of the runs reached, although both have them."""

    def matters(line: LineChange) -> bool:
        peak = comparison["devices"][line["device"]]["peak"]
        size = max(abs(line["memory"][field]["change"] or 0) for field in ("at_peak", "peak"))
        return size >= _NOTABLE_SHARE * max(peak["old"] or 0, peak["new"] or 0, 1)

    return [one for one in comparison["lines"] if one["absence"] == "not_run" and not one["library"] and matters(one)]


def notices(comparison: Comparison) -> list[str]:
    """What a reader has to know before trusting the difference."""
    old, new = comparison["old"], comparison["new"]
    found = [DRY_RUN_NOTICE] if old["dry_run"] and new["dry_run"] else []
    for name, side, other in (("old", old, new), ("new", new, old)):
        if side["dry_run"] and not other["dry_run"]:
            found.append(f"Only the {name} profile is a DRY RUN, so small differences may not come from the code.")
        if reason := _OUT_OF_MEMORY if side["out_of_memory"] else _cut_short(side, other):
            found.append(f"The {name} run {reason}, so its peak is only as far as it got.")
        found += [f"Warning in the {name} profile: {warning}" for warning in side["warnings"]]
    if (lines := _other_branch(comparison)) and not (_cut_short(old, new) or _cut_short(new, old)):
        name = "new" if lines[0]["status"] == "removed" else "old"
        found.append(
            f"Warning: the runs took different branches, so they may not have done the same work. "
            f"{short_place(lines[0])} is in both programs, and the {name} run never reached it."
        )
    return found


def is_comparable(comparison: Comparison, device: str) -> bool:
    """A run that was cut short would have gone higher. So it proves something only if its peak is the higher one."""
    change, old, new = comparison["devices"][device]["peak"]["change"], comparison["old"], comparison["new"]
    if change is None:
        return False
    return not (_cut_short(new, old) and change <= 0) and not (_cut_short(old, new) and change >= 0)


def direction(comparison: Comparison, device: str) -> int:
    """1 for growth and -1 for a saving, where the change may be put down to the code. Otherwise 0."""
    change = comparison["devices"][device]["peak"]["change"]
    is_doubtful = comparison["new"]["out_of_memory"] or _other_branch(comparison)
    if not change or not is_comparable(comparison, device) or (change < 0 and is_doubtful):
        return 0
    return 1 if change > 0 else -1


def verdict(comparison: Comparison, device: str) -> str:
    """Ends a sentence about a peak."""
    peak, old, new = comparison["devices"][device]["peak"], comparison["old"], comparison["new"]
    early = [(name, why) for name, why in (("new", _cut_short(new, old)), ("old", _cut_short(old, new))) if why]
    if peak["change"] is None:
        return "cannot be compared"
    if not is_comparable(comparison, device):
        return f"cannot be compared, since the {early[0][0]} run {early[0][1]}"
    if not peak["change"]:
        return "did not change"
    share = f" ({peak['change'] / peak['old']:+.1%})" if peak["old"] else ""
    size = "at least " * bool(early) + readable(abs(peak["change"]))
    return f"{'grew' if peak['change'] > 0 else 'fell'} by {size}{share}"


def sections(comparison: Comparison, device: str) -> tuple[list[LineChange], list[LineChange]]:
    """The lines whose share of the device's peak changed, and the others that changed."""
    lines = [line for line in comparison["lines"] if line["device"] == device]
    owners = [line for line in lines if line["memory"]["at_peak"]["change"]]
    # Before Python 3.12 a comprehension is a function, whose line is also its caller's.
    others: dict[object, LineChange | None] = {(one["file"], one["lineno"], one["status"]): None for one in owners}
    for line in lines:
        others.setdefault((line["file"], line["lineno"], line["status"]), line)
    return owners, [line for line in others.values() if line]


def signed(size: int | None) -> str:
    return "+" * bool(size and size > 0) + readable(size)


def place_of(line: LineChange) -> str:
    note = _ABSENCES[line["status"], line["absence"]] if line["absence"] else "fused" * line["fused"]
    return short_place(line) + f" ({note})" * bool(note)


def place_of_edit(edit: EditedLines) -> str:
    return f"{short_path(edit['file'])}:{edit['lineno']}" if edit["file"] else "the program's arguments"
