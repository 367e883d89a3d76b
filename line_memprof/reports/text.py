"""A table for each function and device: the source, with its figures beside it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from line_memprof import statements
from line_memprof.data.places import full_name, short_place
from line_memprof.data.profile import ProfileData, key_of
from line_memprof.data.schema import Function, Line
from line_memprof.reports import columns, explanations
from line_memprof.reports.options import Options
from line_memprof.reports.selection import ranked_rows
from line_memprof.sizes import readable
from line_memprof.terminal import Styled, Terminal

DRY_RUN_NOTICE = "DRY RUN: these figures come from torch's allocator on a pretend GPU. No GPU was used."
SUM_NOTICE = "The total and Mem are sums over all hits, not what was held at once. For that, see Peak."
_LONGEST_IDLE_RUN = 8
_SHOWN_IF_ANY = ("backward", "outside", "pinned")


class Table(NamedTuple):
    function: Function
    lines: list[Line]
    device: str  # empty if the function used none

    def total(self, field: str) -> int:
        return columns.total(self.lines, self.device, field)

    def further_fields(self) -> list[str]:
        """Those that get a column only if some line has them."""
        return [one for one in _SHOWN_IF_ANY if any(columns.value(line, self.device, one) for line in self.lines)]

    def executions(self) -> dict[int, int]:
        """What Per Hit divides by, by line number."""
        hits = {line["lineno"]: line["hits"] or 0 for line in self.lines}
        if not any(line["memory"] and hits[line["lineno"]] > 1 for line in self.lines):
            return hits  # no figure would change, so the source is not parsed
        return statements.executions(self.function["source"], self.function["source_start"], hits)

    @property
    def has_sums(self) -> bool:
        return any((line["hits"] or 0) > 1 and columns.value(line, self.device, "net") for line in self.lines)


def write(profile: ProfileData, terminal: Terminal, options: Options) -> None:
    write_notices(profile, terminal)
    chosen = tables(profile, options)
    if options.details:
        for table in chosen:
            _write_table(table, profile, terminal, options)
        explanations.write_modules(profile, terminal, options.unit)
        explanations.write_out_of_memory(profile, terminal)
        explanations.write_findings(profile.document["findings"], terminal)
    if options.summarize:
        if any(table.has_sums for table in chosen):
            terminal.line(Styled("Each function's Mem, summed over all its hits:", "dim"))
        for table in chosen:
            function, total = table.function, _total_text(table, profile, options)
            where = f" - {table.device}" if len(profile.document["devices"]) > 1 and table.device else ""
            file = full_name(function["file"])
            terminal.line(f"{total:>16} - {file}:{function['first_line']} - {function['name']}{where}")


def write_notices(profile: ProfileData, terminal: Terminal, *, with_gap: bool = True) -> None:
    notices = [DRY_RUN_NOTICE] * profile.document["dry_run"] + [f"Warning: {text}" for text in profile.warnings]
    for notice in notices:
        terminal.line(Styled(notice, "yellow"))
    if notices and with_gap:
        terminal.line()


def tables(profile: ProfileData, options: Options) -> list[Table]:
    found = []
    for function in profile.document["functions"]:
        lines = profile.lines_by_function[key_of(function)]
        used = [name for name in profile.document["devices"] if any(name in line["memory"] for line in lines)]
        if used or not options.strip_zeros or any(line.get("pinned") for line in lines):
            found += [Table(function, lines, device) for device in used or [""]]
    if field := options.sort:
        found.sort(key=lambda table: table.total(field), reverse=not options.ascending)
    return found


def write_top_lines(profile: ProfileData, terminal: Terminal, options: Options) -> None:
    """One table of the leading lines, whatever their functions."""
    write_notices(profile, terminal)
    extra = _extra_fields(options, "at_peak" if options.sort in (None, "hits") else str(options.sort))
    fields = [*columns.ALWAYS_SHOWN, *extra]
    rows = [
        [
            columns.hits_text(line) or "0",
            *(
                _size(columns.value(line, device, field) if profile.document["measured"] else None, options)
                for field in fields
            ),
            device,
            short_place(line),
            line["source"],
        ]
        for line, device in ranked_rows(profile, options)
    ]
    terminal.line(f"Memory is in {options.unit.name}. Mem is a sum over all hits.")
    terminal.table(
        ["Hits", *(columns.TITLES[field] for field in fields), "Device", "Line", "Line Contents"], rows, left=3
    )


def _extra_fields(options: Options, *further: str) -> list[str]:
    fields = dict.fromkeys(map(columns.field_named, (*further, *options.columns)))
    return [field for field in fields if field not in columns.ALWAYS_SHOWN]


def _size(value: float | None, options: Options) -> str:
    return "?" if value is None else options.unit.number(value) if value else ""


def _total_text(table: Table, profile: ProfileData, options: Options) -> str:
    is_known = all(columns.value(line, table.device, "net") is not None for line in table.lines)
    return options.unit.text(table.total("net") if profile.document["measured"] and is_known else None)


def _write_table(table: Table, profile: ProfileData, terminal: Terminal, options: Options) -> None:
    function = table.function
    terminal.line(Styled(f"Total memory: {_total_text(table, profile, options)}", "bold"))
    terminal.line(f"File: {full_name(function['file'])}")
    terminal.line(f"Function: {function['name']} at line {function['first_line']}")
    if table.device:
        terminal.line(f"Device: {table.device}")
    if table.has_sums:
        terminal.line(Styled(SUM_NOTICE, "dim"))
    if function["compiled"]:
        terminal.line("Compiled by torch.compile: its lines have no hits, and a fused one has no buffer of its own.")
    if any(columns.value(line, table.device, "outside") for line in table.lines):
        terminal.line("Outside is approximate: it is what the driver gave the line beside torch's allocator.")
    terminal.line()

    # A snapshot has no peak for a line, so its tables show what the line owns.
    owned = ["at_peak", "live"] * any(map(columns.is_from_snapshot, table.lines))
    extra = _extra_fields(options, *owned, *table.further_fields())
    notes = {line["lineno"]: _notes(line, table.device) for line in table.lines}
    titles = ["Line #", "Hits", "Mem", "Per Hit", "% Mem", "Peak", *(columns.TITLES[field] for field in extra)]
    gained = sum(max(columns.value(line, table.device, "net") or 0, 0) for line in table.lines)
    runs = table.executions()
    cells = {
        one["lineno"]: _cells(one, runs[one["lineno"]], table.device, gained, extra, options) for one in table.lines
    }
    if not profile.document["measured"]:
        cells = {number: [*row[:2], *["?"] * (len(titles) - 2)] for number, row in cells.items()}
    least = [6, 9, 11, 10, 7, *[10] * (1 + len(extra))]
    widths = [max(floor, *(len(row[at]) for row in (titles, *cells.values()))) for at, floor in enumerate(least)]

    def figures(row: list[str]) -> str:
        return " ".join(cell.rjust(width) for cell, width in zip(row + [""] * len(widths), widths, strict=False)) + "  "

    header = figures(titles) + "Line Contents"
    terminal.line(Styled(header, "bold"))
    terminal.line("=" * len(header))
    highest = max(table.lines, key=lambda line: columns.value(line, table.device, "peak") or 0, default=None)
    notable = highest["lineno"] if highest and table.total("peak") else None
    for number, source in source_rows(table):
        row = cells.get(number or 0, [str(number or "")])
        terminal.line(
            Styled(figures(row), "red" if number and number == notable else None),
            source,
            Styled(notes.get(number or 0, ""), "dim"),
        )
    terminal.line()


def _notes(line: Line, device: str) -> str:
    notes = [explanations.tensor_text(one) for one in line.get("tensors", []) if one["device"] == device][:1]
    if fusion := explanations.fusion_text(line):
        notes.append(fusion)
    if collected := columns.value(line, device, "collected"):
        notes.append(f"{readable(collected)} freed by the cycle collector")
    return f"    <- {'; '.join(notes)}" if notes else ""


def _cells(line: Line, runs: int, device: str, gained: int, extra: list[str], options: Options) -> list[str]:
    net = columns.value(line, device, "net")
    return [
        str(line["lineno"]),
        columns.hits_text(line),
        _size(net, options),
        _size(net / runs, options) if runs and net else "",
        f"{100 * net / gained:.1f}" if net and gained else "",
        *(_size(columns.value(line, device, field), options) for field in ("peak", *extra)),
    ]


def source_rows(table: Table) -> Iterator[tuple[int | None, str]]:
    """Line numbers and text. A module's table leaves out long stretches that did not run there: its functions."""
    function = table.function
    ran = {line["lineno"] for line in table.lines}
    text = dict(enumerate(function["source"], start=function["source_start"]))
    for has_run, group in groupby(sorted({*text, *ran}), ran.__contains__):
        numbers = list(group)
        if not has_run and function["name"] == "<module>" and len(numbers) > _LONGEST_IDLE_RUN:
            yield None, "..."
        else:
            yield from ((number, text.get(number, "")) for number in numbers)
