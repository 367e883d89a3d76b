"""A comparison that is short enough for a pull request's comment. What came from a program is always set as code."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from line_memprof.data.places import clipped
from line_memprof.reports.diff import wording
from line_memprof.reports.diff.comparison import Comparison
from line_memprof.reports.diff.edits import EditedLines
from line_memprof.sizes import Unit, readable
from line_memprof.terminal import inert

_WIDTH, _NOTICE_WIDTH = 100, 400
_MOST_FOLDED_ROWS, _MOST_NOTICES = 200, 8  # GitHub refuses a comment of over 65,536 characters


def render(comparison: Comparison, unit: Unit | None, top: int) -> str:
    devices = comparison["devices"]
    parts = [f"### On {_code(name)}, the peak {wording.verdict(comparison, name)}" for name in devices]
    parts = parts or ["### Neither profile has figures for any device"]
    parts += [f"> {_code(notice, _NOTICE_WIDTH)}" for notice in wording.notices(comparison)[:_MOST_NOTICES]]
    parts += _edits(comparison["edits"], top)
    for name in devices:
        parts += _tables(comparison, name, unit.text if unit else readable, top)
    return "\n\n".join(parts) + "\n"


def _fence_for(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str, width: int = _WIDTH) -> str:
    text = inert(" ".join(clipped(text, width).split()))
    return f"{_fence_for(text, 1)} {text} {_fence_for(text, 1)}" if text else ""


def _block(rows: list[str]) -> str:
    text = "\n".join(inert(clipped(row, _WIDTH)) for row in rows)
    return f"{_fence_for(text, 3)}diff\n{text}\n{_fence_for(text, 3)}"


def _edits(edits: list[EditedLines], top: int) -> Iterator[str]:
    rows = [
        row
        for edit in edits
        for row in (
            f"@@ {wording.place_of_edit(edit)} @@",
            *(f"- {text}" for text in edit["old"]),
            *(f"+ {text}" for text in edit["new"]),
        )
    ]
    if rows:
        yield _block(rows[:top])
    if rest := rows[top:]:
        beyond = len(rest) - _MOST_FOLDED_ROWS
        yield f"<details><summary>{len(rest)} more rows of edits</summary>"
        yield _block(rest[:_MOST_FOLDED_ROWS] + [f"@@ {beyond} more are in --format html @@"] * (beyond > 0))
        yield "</details>"


def _table(titles: list[str], rows: list[list[str]], figures: range) -> str:
    rule = ["---:" if at in figures else "---" for at in range(len(titles))]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (titles, rule, *rows)
    )


def _tables(comparison: Comparison, device: str, size: Callable[[int | None], str], top: int) -> Iterator[str]:
    def signed(change: int | None) -> str:
        return "+" * bool(change and change > 0) + size(change)

    figures = comparison["devices"][device]
    totals = [
        [title, size(figures[field]["old"]), size(figures[field]["new"]), signed(figures[field]["change"])]
        for field, title in (("peak", "Peak"), ("peak_reserved", "Reserved"), ("end", "At the end"))
    ]
    yield _table([_code(device), "Old", "New", "Change"], totals, range(1, 4))
    owners, _ = wording.sections(comparison, device)
    rows = [
        [signed(line["memory"]["at_peak"]["change"]), _code(wording.place_of(line)), _code(line["source"])]
        for line in owners[:top]
    ]
    rest = sum(line["memory"]["at_peak"]["change"] or 0 for line in owners[top:])
    if rest := rest + sum(figures[field]["change"] or 0 for field in wording.UNOWNED):
        rows.append([signed(rest), "the rest", ""])
    if rows:
        yield _table(["Change at the peak", "Line", "Source"], rows, range(1))
