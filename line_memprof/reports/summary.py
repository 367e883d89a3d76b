"""One screen: when each device's peak was, what it was made of, and what to do."""

from __future__ import annotations

from line_memprof.data.profile import ProfileData
from line_memprof.reports import columns, explanations, modules, moment
from line_memprof.reports.explanations import write_owner
from line_memprof.reports.owners import Owner, peak_owners
from line_memprof.reports.text import write_notices
from line_memprof.sizes import readable
from line_memprof.terminal import Styled, Terminal

_ROWS = 21
_MOST_OWNERS = 8
_MOST_FINDINGS = 3
_FEWEST_OWNER_ROWS = 6


def write(profile: ProfileData, terminal: Terminal, *, notices: bool = True, rows: int = _ROWS) -> None:
    """Without `notices`, only the devices: for the end of a report that has said the rest."""
    devices, findings = profile.document["devices"], profile.document["findings"] if notices else []
    ran_out = notices and any(error["fatal"] for error in profile.document["ooms"])
    if notices:
        write_notices(profile, terminal, with_gap=bool(profile.warnings))  # a dry run's verdict needs the gap's row
        explanations.write_out_of_memory(profile, terminal, _MOST_OWNERS)
    # Mistakes are shown even if they take the summary past one screen. Of a healthy program's costs, the largest is.
    mistakes = sum(one.get("is_mistake", True) for one in findings)
    shown = _MOST_FINDINGS if ran_out else min(mistakes, _MOST_FINDINGS) or 1
    rows -= sum(len(explanations.finding_rows(one)) for one in findings[:shown]) + (len(findings) > shown)
    # Every device has its heading. With many, only the fullest have room for their owners.
    by_peak = sorted(devices, key=lambda name: -(devices[name]["peak"] or 0))
    detailed = by_peak[: max((rows - len(devices)) // 5, 1)]
    is_explained = "modules" in profile.document
    for name in devices:
        terminal.line(Styled(_heading(profile, name), "bold"))
        if name not in detailed:
            continue
        notes = explanations.device_notes(profile, name, of_peak=not ran_out)  # the failure has just been described
        notes += modules.note(profile, name) if not ran_out else []
        for note in notes:
            terminal.line("  ", note)
        room = (rows - len(devices)) // len(detailed) - len(notes)
        if ran_out:
            explanations.write_outside(profile, name, terminal)
            continue
        if (shares := devices[name].get("at_peak_shares")) is None:
            _write_owners(profile, name, room, terminal)
        else:
            room = max(room, _FEWEST_OWNER_ROWS + 3 * bool(mistakes)) * (3 if is_explained else 1)
            terminal.lines(moment.share_rows(shares, devices[name]["peak"] or 0, room))
        explanations.write_outside(profile, name, terminal)
    explanations.write_findings(findings, terminal, shown)


def write_briefly(profile: ProfileData, terminal: Terminal) -> None:
    explanations.write_out_of_memory(profile, terminal, _MOST_OWNERS)
    for name in profile.document["devices"]:
        terminal.line(_heading(profile, name), " (dry run)" * profile.document["dry_run"])


def _heading(profile: ProfileData, name: str) -> str:
    device = profile.document["devices"][name]
    peak, reserved, end = (readable(device[field]) for field in ("peak", "peak_reserved", "end"))
    peak = f"at least {peak}" if profile.document.get("lower_bound") else peak
    return f"{name}: peak {peak} allocated, {reserved} reserved; {end} allocated at the end"


def _write_owners(profile: ProfileData, name: str, rows: int, terminal: Terminal) -> None:
    device = profile.document["devices"][name]
    if device["peak"] is None:
        # With no peak to share out, show what lines hold at the end, or else what they left behind.
        field = "live" if any(path["live"] for path in profile.document["call_paths"]) else "net"
        grown = [Owner(line, columns.value(line, name, field) or 0, None) for line in profile.document["lines"]]
        grown = sorted((one for one in grown if one.bytes > 0), key=lambda one: -one.bytes)
        for owner in grown[: min(rows, _MOST_OWNERS)]:
            write_owner(f"{readable(owner.bytes):>11} {field}  ", owner, terminal)
        return

    def share(size: int) -> str:
        return f"{readable(size):>11} {size / (device['peak'] or 1):>4.0%}  "

    owners = peak_owners(profile, name)
    unowned = {
        "allocated outside profiled lines": device["at_peak_unprofiled"],
        "allocated while the profiler was off": device["at_peak_older"],
    }
    rows -= 1 + sum(map(bool, unowned.values()))
    shown = 0
    for owner in owners[:_MOST_OWNERS]:
        rows -= 2 if owner.via else 1
        if shown and (rows < 0 or owner.bytes < device["peak"] / 1000):
            break
        shown += 1
        write_owner(share(owner.bytes), owner, terminal)
    if rest := owners[shown:]:
        terminal.line(
            share(sum(owner.bytes for owner in rest)), Styled(f"{len(rest)} more line{'s' * (len(rest) > 1)}", "dim")
        )
    for text, size in unowned.items():
        if size:
            terminal.line(share(size), Styled(text, "dim"))
