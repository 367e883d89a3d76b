"""One screen: the verdict, the cause and the line to change, and then what each device's peak was made of."""

from __future__ import annotations

from line_memprof.data.profile import ProfileData
from line_memprof.data.schema import OutOfMemory, WordedFinding
from line_memprof.reports import columns, explanations, modules, moment, serving, verdict
from line_memprof.reports.explanations import write_owner
from line_memprof.reports.layout import Row
from line_memprof.reports.owners import Owner, peak_owners
from line_memprof.reports.text import DRY_RUN_NOTICE
from line_memprof.sizes import readable
from line_memprof.terminal import Styled, Terminal

ROWS = 21  # the commands to run next bring it to 25
ROWS_IN_FULL = 60
_MOST_OWNERS = 8
_MOST_FINDINGS = 3
_FEWEST_OWNER_ROWS = 4
_ROWS_OF_A_DEVICE = 9  # its heading, its main notes and its first owners
_LESSER_NOTES = ("modules:", "each phase", "stack:", "the driver does not", "nvidia-smi", "host:")  # the first go first


def write(profile: ProfileData, terminal: Terminal, *, rows: int = ROWS, with_verdict: bool = True) -> None:
    fatal = next((error for error in reversed(profile.document["ooms"]) if error["fatal"] is not False), None)
    opening: list[Row] = [[Styled(DRY_RUN_NOTICE, "yellow")]] * profile.document["dry_run"]
    opening += verdict.rows(profile) * with_verdict + explanations.failure_rows(profile)
    opening += [[sentence] for sentence in serving.sentences(profile)]
    warnings: list[Row] = [[Styled(f"Warning: {text}", "yellow")] for text in profile.warnings]
    room = rows - len(opening) - len(warnings)
    findings = _finding_rows(profile.document["findings"], room - _ROWS_OF_A_DEVICE)
    terminal.lines([*opening, *findings, *warnings])
    write_devices(profile, terminal, room - len(findings), fatal)


def _finding_rows(findings: list[WordedFinding], room: int) -> list[Row]:
    """The first always, and then any mistakes. If those are small, also the largest cost of a healthy program."""
    costs = [finding for finding in findings if not finding.get("is_mistake", True)]
    mistakes = [finding for finding in findings if finding not in costs]
    is_explained = bool(costs and mistakes) and mistakes[0]["bytes"] >= costs[0]["bytes"]
    chosen = [finding for finding in findings if finding in mistakes or (finding is costs[0] and not is_explained)]
    rows: list[Row] = []
    shown = 0
    for finding in chosen[:_MOST_FINDINGS]:
        own = explanations.finding_rows(finding)
        if rows and len(rows) + len(own) >= room:
            break
        rows, shown = rows + own, shown + 1
    if rest := [finding for finding in findings if finding not in chosen[:shown]]:
        titles = ", ".join(dict.fromkeys(moment.title(finding["kind"]).lower() for finding in rest[:_MOST_FINDINGS]))
        rows.append([Styled(f"{len(rest)} more finding{'s' * (len(rest) > 1)} ({titles}): see `memprof view`.", "dim")])
    return rows


def write_devices(profile: ProfileData, terminal: Terminal, rows: int, failure: OutOfMemory | None = None) -> None:
    """A device that had that failure is shown as it was then."""
    devices = profile.document["devices"]
    # Every device has its heading. With many, only the fullest have room for their owners.
    by_peak = sorted(
        devices, key=lambda name: (not failure or name != failure["device"], -(devices[name]["peak"] or 0))
    )
    detailed = by_peak[: max((rows - len(devices)) // 5, 1)]
    for name, device in devices.items():
        terminal.line(Styled(_heading(profile, name), "bold"))
        if name not in detailed:
            continue
        error = failure if failure and failure["device"] == name else None
        notes = moment.failure_notes(error) if error else []
        notes += explanations.device_notes(profile, name, of_peak=not error) + modules.note(profile, name) * (not error)
        room = (rows - len(devices)) // len(detailed)
        for lesser in _LESSER_NOTES:
            if room - len(notes) < _FEWEST_OWNER_ROWS + 2:
                notes = [note for note in notes if not note.startswith(lesser)]
        terminal.lines(["  ", note] for note in notes)
        room = max(room - len(notes), _FEWEST_OWNER_ROWS)
        if error:
            explanations.write_holders(profile, error, terminal, room - 1)
        elif "at_peak_shares" in device:
            terminal.lines(moment.share_rows(device["at_peak_shares"], device["peak"] or 0, room))
        else:
            _write_owners(profile, name, room, terminal)
        if rows > ROWS:
            explanations.write_outside(profile, name, terminal)


def write_briefly(profile: ProfileData, terminal: Terminal) -> None:
    terminal.lines(verdict.rows(profile))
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
