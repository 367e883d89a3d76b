"""A comparison, for the terminal."""

from __future__ import annotations

from collections.abc import Callable

from line_memprof.data.places import clipped, short_path
from line_memprof.reports.diff import wording
from line_memprof.reports.diff.comparison import Comparison, LineChange
from line_memprof.reports.diff.edits import EditedLines
from line_memprof.sizes import Unit, readable
from line_memprof.terminal import Styled, Terminal

_SOURCE_WIDTH, _EDIT_WIDTH = 70, 200


def write(comparison: Comparison, terminal: Terminal, unit: Unit | None, top: int) -> None:
    for notice in wording.notices(comparison):
        terminal.line(Styled(notice, "yellow"))
    terminal.line(f"Old: {short_path(comparison['old']['path'])}")
    terminal.line(f"New: {short_path(comparison['new']['path'])}")
    _write_edits(comparison["edits"], terminal, top)
    if not comparison["devices"]:
        terminal.line("Neither profile has figures for any device.")
    for device in comparison["devices"]:
        terminal.line()
        _write_device(comparison, device, terminal, unit.text if unit else readable, top)


def _write_edits(edits: list[EditedLines], terminal: Terminal, most_rows: int) -> None:
    rows = [
        (wording.place_of_edit(edit) * (not at), sign, text)
        for edit in edits
        for at, (sign, text) in enumerate([*(("-", one) for one in edit["old"]), *(("+", one) for one in edit["new"])])
    ]
    if rows:
        terminal.line()
        terminal.line(Styled("Edited:", "bold"))
    width = max((len(place) for place, _, _ in rows[:most_rows]), default=0)
    for place, sign, text in rows[:most_rows]:
        terminal.line("  ", Styled(place.ljust(width), "cyan"), f"  {sign} {clipped(text, _EDIT_WIDTH)}")
    if rest := rows[most_rows:]:
        terminal.line(Styled(f"  {len(rest)} more edited lines (see --top)", "dim"))


def _write_device(
    comparison: Comparison, device: str, terminal: Terminal, size: Callable[[int | None], str], top: int
) -> None:
    def signed(change: int | None) -> str:
        return "?" if change is None else "+" * (change > 0) + size(change) if change else ""

    def where(line: LineChange) -> list[str]:
        return [wording.place_of(line), clipped(line["source"], _SOURCE_WIDTH)]

    figures = comparison["devices"][device]
    colour = {0: "bold", 1: "red", -1: "green"}[wording.direction(comparison, device)]
    terminal.line(Styled(f"{device}: the peak {wording.verdict(comparison, device)}", colour))
    for field, title in (("peak", "peak"), ("peak_reserved", "reserved"), ("end", "at the end")):
        terminal.line(f"{title:>12}: {size(figures[field]['old'])} -> {size(figures[field]['new'])}")

    owners, others = wording.sections(comparison, device)
    rows = []
    for line in owners[:top]:
        owned = line["memory"]["at_peak"]
        rows.append([signed(owned["change"]), size(owned["old"]), size(owned["new"]), *where(line)])
    if rest := owners[top:]:
        total = sum(line["memory"]["at_peak"]["change"] or 0 for line in rest)
        rows.append([signed(total), "", "", "", f"{len(rest)} more (see --top)"])
    for field, title in wording.UNOWNED.items():
        if (unowned := figures[field])["change"]:
            rows.append([signed(unowned["change"]), size(unowned["old"]), size(unowned["new"]), "", title])
    if rows:
        terminal.line()
        terminal.line("Bytes held at the peak. The changes add up to the peak's:")
        terminal.table(["Change", "Old", "New", "Line", "Line Contents"], rows, left=2)

    if others:
        terminal.line()
        shown = f"{len(others[:top])} of {len(others)}"
        terminal.line(f"Changes on other lines, callees included ({shown}). Mem is a sum over hits:")
        rows = [
            [signed(line["memory"]["peak"]["change"]), signed(line["memory"]["net"]["change"]), *where(line)]
            for line in others[:top]
        ]
        terminal.table(["Peak", "Mem", "Line", "Line Contents"], rows, left=2)
