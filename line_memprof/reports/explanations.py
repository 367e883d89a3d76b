"""Text for what explains the figures: out-of-memory errors, findings, kinds, modules and the gap to nvidia-smi."""

from __future__ import annotations

from line_memprof.data.places import clipped, line_key, short_path, short_place
from line_memprof.data.profile import ProfileData
from line_memprof.data.schema import Line, OutOfMemory, Place, Tensor, WordedFinding
from line_memprof.reports import moment
from line_memprof.reports.layout import WIDTH, Row, quote_rows, wrapped
from line_memprof.reports.modules import grouped
from line_memprof.reports.owners import Owner, fullest_device
from line_memprof.sizes import Unit, in_both_units, readable, shape_text
from line_memprof.terminal import Styled, Terminal

_MOST_MODULES = 25
_MOST_FUSED = 5
_OUTSIDE_ROWS = 12


def write_line(lead: str, place: Place, source: str, terminal: Terminal) -> None:
    terminal.lines(quote_rows(lead, short_place(place), source))


def write_owner(lead: str, owner: Owner, terminal: Terminal) -> None:
    write_line(lead, owner.line, owner.line["source"], terminal)
    if owner.via:
        write_line(" " * len(lead) + "from ", owner.via, owner.via["source"], terminal)


def failure_rows(profile: ProfileData) -> list[Row]:
    return [[sentence] for sentence in failure_sentences(profile)]


def failure_sentences(profile: ProfileData) -> list[Styled]:
    """One for the error that ended the run, and one for those that did not."""
    errors, rows = profile.document["ooms"], []
    if undecided := [error for error in errors if error["fatal"] is None]:
        count = sum(error["count"] for error in undecided)
        text = f"Memory ran out {count} time{'s' * (count > 1)}. A snapshot does not say whether the program went on."
        rows.append(Styled(text, "yellow"))
    if caught := [error for error in errors if error["fatal"] is False]:
        count = sum(error["count"] for error in caught)
        text = (
            f"The program caught {count} out-of-memory error{'s' * (count > 1)}; the last {request_text(caught[-1])}."
        )
        rows.append(Styled(text, "yellow"))
    fatal = undecided[-1:] or [error for error in errors if error["fatal"]]
    return rows + [Styled(f"Out of memory: {request_text(error)}.", "red") for error in fatal]


def write_out_of_memory(profile: ProfileData, terminal: Terminal, most_holders: int = 10) -> None:
    """The fatal error in full, or else the last caught one if `most_holders` allows."""
    errors = profile.document["ooms"]
    terminal.lines(failure_rows(profile))
    for error in [error for error in errors if error["fatal"] is not False][-1:] or errors[-1:] * (most_holders > 8):
        terminal.lines(["  ", note] for note in moment.failure_notes(error))
        write_holders(profile, error, terminal, 2 * most_holders)
    if errors:
        terminal.line()


def write_holders(profile: ProfileData, error: OutOfMemory, terminal: Terminal, rows: int) -> None:
    figures = (f"{readable(error[field])} {field}" for field in ("allocated", "reserved", "free"))
    terminal.line(f"Then {', '.join(figures)}." + " Held by:" * bool(error["allocated"]))
    if "shares" in error:
        terminal.lines(moment.share_rows(error["shares"], error["allocated"], rows, percent=False))
        return
    sources = {line_key(line): line["source"] for line in profile.document["lines"]}
    shown, last_via = error["holders"][: max(rows // 2, 1)], None
    for holder in shown:
        write_line(f"{readable(holder['bytes']):>11}  ", holder, sources.get(line_key(holder), ""), terminal)
        if (via := holder["via"]) and via != last_via:
            write_line(f"{'from':>17} ", via, sources.get(line_key(via), ""), terminal)
        last_via = via
    rest = {
        "other lines": error["allocated"] - error["unowned"] - sum(holder["bytes"] for holder in shown),
        "no profiled line": error["unowned"],
    }
    terminal.lines([f"{readable(size):>11}  ", Styled(text, "dim")] for text, size in rest.items() if size)


def request_text(error: OutOfMemory) -> str:
    where = f"at {short_path(error['file'])}:{error['lineno']}" if error["file"] else "outside profiled lines"
    where += f", called from {short_place(error['via'])}" if error["via"] else ""
    request = error.get("request")
    tensor = f", for {request['dtype']}{shape_text(request['shape'])}" if request else ""
    return f"asked for {in_both_units(error['requested'])} on {error['device']}{tensor}, {where}"


def finding_rows(finding: WordedFinding) -> list[Row]:
    title = moment.title(finding["kind"])
    rows: list[Row] = [
        [Styled(f"{title} at ", "yellow"), Styled(short_place(finding), "cyan"), f" ({readable(finding['bytes'])})"]
    ]
    rows += [["  ", row] for row in wrapped(finding["message"], WIDTH - 2)]
    if tensors := finding.get("tensors"):
        rows.append(["  ", Styled(clipped(f"largest: {tensors}", 2 * WIDTH), "dim")])
    if edit := finding.get("edit"):
        rows += quote_rows("  edit ", short_place(edit), finding.get("edit_source", ""))
    return rows


def write_findings(findings: list[WordedFinding], terminal: Terminal, most: int | None = None) -> None:
    for finding in findings[:most]:
        terminal.lines(finding_rows(finding))
    if rest := findings[len(findings[:most]) :]:
        terminal.line(Styled(f"{len(rest)} more finding{'s' * (len(rest) > 1)}: see `memprof view`.", "dim"))


def device_notes(profile: ProfileData, name: str, *, of_peak: bool = True) -> list[str]:
    device, notes = profile.document["devices"][name], []
    if profile.document.get("lower_bound"):
        notes.append("this peak is a lower bound: the dry run could not work out every size")
    if "peak_phase" in device and of_peak:
        notes += [
            f"when: {moment.when(device['peak_phase'], device['peak_step'])}"
            + moment.clock(profile, device.get("peak_seconds")),
            *moment.stack(device["peak_stack"]),
        ]
    if len(phases := device.get("phases", {})) > 1:
        notes.append("each phase's peak: " + ", ".join(f"{readable(size)} {phase}" for phase, size in phases.items()))
    if (kinds := device.get("at_peak_kinds")) and device["peak"] and of_peak:
        notes.append(f"at the peak: {moment.kinds(kinds)}")
    if asleep := device.get("asleep"):
        notes.append(
            f"asleep, and so not counted: {readable(asleep['at_peak'])} at the peak, "
            f"{readable(asleep['at_end'])} at the end, {readable(asleep['most'])} at most"
        )
    if pools := device.get("graph_pools"):
        notes.append(moment.graph_pools(pools))
    # The host has no heading of its own, and shares a row where there is room.
    is_main = name == fullest_device(profile)
    machine = [
        one for one in (moment.card(profile, name, with_headroom=of_peak), is_main and moment.host(profile)) if one
    ]
    notes += [row] if 0 < len(row := "; ".join(machine)) <= WIDTH - 2 else machine
    if footprint := device.get("footprint"):
        run = profile.document.get("run")
        notes.append(
            f"nvidia-smi {'when saved' if run and run['ending'] == 'running' else 'at the end'}: "
            f"{readable(footprint['used'])} = {readable(footprint['allocated'])} allocated + "
            f"{readable(footprint['cached'])} cached + {readable(footprint['outside'])} outside the allocator"
        )
        if others := footprint.get("others"):
            notes.append(f"other processes hold another {readable(others)} of this card")
        elif others is None:
            notes.append("the driver does not say how much of that belongs to other processes")
    return notes


def write_outside(profile: ProfileData, name: str, terminal: Terminal) -> None:
    device = profile.document["devices"][name]
    if shares := device.get("outside_shares"):
        on_lines = sum(one["bytes"] for one in shares)
        whole = max(device["footprint"]["outside"], on_lines) if "footprint" in device else on_lines
        terminal.line("  outside the allocator, approximately:")
        terminal.lines(moment.share_rows(shares, whole, _OUTSIDE_ROWS))


def tensor_text(tensor: Tensor) -> str:
    source = f"{tensor['input_dtype']} -> " if tensor["input_dtype"] not in (None, tensor["dtype"]) else ""
    return f"{tensor['op']} {source}{tensor['dtype']}{shape_text(tensor['shape'])}"


def fusion_text(line: Line) -> str:
    others = sorted(
        line.get("fused_with", []), key=lambda one: (one["file"] != line["file"], one["file"], one["lineno"])
    )
    names = list(
        dict.fromkeys(str(one["lineno"]) if one["file"] == line["file"] else short_place(one) for one in others)
    )
    more = f" and {len(names) - _MOST_FUSED} more" * (len(names) > _MOST_FUSED)
    return f"fused with line{'s' * (len(names) > 1)} {', '.join(names[:_MOST_FUSED])}{more}" if names else ""


def write_modules(profile: ProfileData, terminal: Terminal, unit: Unit) -> None:
    modules = grouped([one for one in profile.document.get("modules", []) if one["peak"] or one["net"]])
    if not modules:
        return
    leading = {id(one) for one in sorted(modules, key=lambda one: (-one["at_peak"], -one["peak"]))[:_MOST_MODULES]}
    peaks = {name: device["peak"] for name, device in profile.document["devices"].items()}
    rows = [
        [
            str(one["calls"]),
            *(unit.number(size) if size else "" for size in (one["net"], one["peak"], one["at_peak"])),
            f"{100 * one['at_peak'] / (peaks.get(one['device']) or 1):.1f}" if one["at_peak"] else "",
            one["device"],
            f"{one['name']} ({one['type']})",
        ]
        for one in modules
        if id(one) in leading
    ]
    terminal.line(f"Modules, in {unit.name}: the {len(rows)} of {len(modules)} that own most of the peak.")
    terminal.table(["Calls", "Mem", "Peak", "At Peak", "% Peak", "Device", "Module"], rows, left=2)
    terminal.line()
