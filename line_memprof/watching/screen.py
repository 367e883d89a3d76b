"""What `memprof watch` shows."""

from __future__ import annotations

import math
import shlex

from line_memprof.data.places import line_key, short_path
from line_memprof.reports import explanations, ranks
from line_memprof.reports.text import write_notices
from line_memprof.sizes import readable
from line_memprof.terminal import Styled, Terminal
from line_memprof.watching.process import Process, State

_MOST_PROCESSES, _MOST_LINES = 8, 6
_ENDINGS = {
    "exit": "ended",
    "exception": "ended with an error",
    "out_of_memory": "ended: it ran out of memory",
    "signal": "ended by a signal",
    "steps": "ended after its last step",
}


def duration(seconds: float) -> str:
    for name, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {name}"
    return f"{seconds:.0f} s" if seconds >= 1 else "1 s"


def write(processes: dict[str, Process], states: dict[str, State], terminal: Terminal) -> None:
    """A row for each process, if there are several, and then the most pressing one in full."""
    names = ranks.labels(list(processes))
    by_urgency = sorted(names, key=lambda path: _urgency(processes[path], states[path]))
    path = by_urgency[0]
    if len(processes) > 1:
        listed = [one for one in names if one in by_urgency[:_MOST_PROCESSES]]
        rows = [row for one in listed for row in _rows(processes[one], names[one], states[one])]
        rows += [["...", "", "", "", f"{len(names) - len(listed)} more", ""]] * (len(names) > len(listed))
        terminal.table(["Live", "Grew", "Full in", "Device", "Profile", "State"], rows, left=3)
        terminal.line()
    process = processes[path]
    terminal.line(
        Styled(short_path(path), "bold"),
        f", saved at {process.saved_at:%H:%M:%S}, {duration(process.run['seconds'])} into the run: ",
        Styled(_state_text(process, states[path]), None if states[path] == "running" else "yellow"),
    )
    write_notices(process.profile, terminal, with_gap=False)
    for device in sorted(process.owners, key=lambda name: _device_urgency(process, name)):
        _write_device(process, device, terminal)
    mistakes = [one for one in process.profile.document["findings"] if one.get("is_mistake")]
    explanations.write_findings(mistakes, terminal, 1)


def write_ending(processes: dict[str, Process], terminal: Terminal) -> None:
    paths = [short_path(path) for path in ranks.labels(list(processes))]
    command = shlex.join(["memprof", "view", "--summary", *paths[:_MOST_PROCESSES]])
    command += " ..." * (len(paths) > _MOST_PROCESSES)
    terminal.line("The job has ended. See its peak with: ", Styled(command, "bold"))


def _device_urgency(process: Process, device: str) -> tuple[float, int]:
    left = process.seconds_until_full(device)
    return math.inf if left is None else left, -process.profile.document["devices"][device]["end"]


def _urgency(process: Process, state: State) -> tuple[bool, bool, tuple[float, int]]:
    devices = [_device_urgency(process, device) for device in process.owners]
    return process.run["ending"] != "out_of_memory", state == "ended", min(devices, default=(math.inf, 0))


def _state_text(process: Process, state: State) -> str:
    if state == "quiet":
        return f"gone quiet, with no save for {duration(process.silent_seconds)}. It may be stuck or stopped"
    if state == "gone":
        return "ended with no last save. It was killed, or it crashed"
    return "running" if state == "running" else _ENDINGS.get(process.run["ending"], "ended")


def _rows(process: Process, name: str, state: State) -> list[list[str]]:
    rows = []
    for device, figures in process.profile.document["devices"].items():
        history, left = process.history(device), process.seconds_until_full(device)
        grew = readable(history.growth()) if history else "?"
        rows.append([readable(figures["end"]), grew, "" if left is None else duration(left), device, name, state])
    return rows or [["", "", "", "", name, state]]


def _write_device(process: Process, device: str, terminal: Terminal) -> None:
    figures, card = process.profile.document["devices"][device], process.run["cards"].get(device)
    steps = figures["timeline"].get("steps", [])[-1:] if "timeline" in figures else []
    terminal.line(
        Styled(f"{device}: {readable(figures['end'])} live", "bold"),
        f" after step {steps[0]}" if steps and steps[0] else "",
        f", peak {readable(figures['peak'])}",
        f"; nvidia-smi {readable(figures['footprint']['used'])}" if "footprint" in figures else "",
        f"; the card has {readable(card['capacity'])}" if card else "",
    )
    history = process.history(device)
    if history:
        terminal.line("  ", Styled(_trend(process, device), "red" if process.climb(device) else None))

    # Those that grew come first, and leave room for the largest.
    owners = [(one, history.growth_of(line_key(one.line)) if history else 0) for one in process.owners[device]]
    growing = sorted((pair for pair in owners if pair[1]), key=lambda pair: -pair[1])[: _MOST_LINES // 2]
    shown = [*growing, *(pair for pair in owners if pair not in growing)][:_MOST_LINES]
    if shown:
        terminal.line(Styled(f"{'Live':>11}{'Grew':>11}  Line", "bold"))
    for owner, growth in shown:
        grew = f"+{readable(growth)}" if growth else ""
        explanations.write_owner(f"{readable(owner.bytes):>11}{grew:>11}  ", owner, terminal)
    if rest := figures["end"] - sum(owner.bytes for owner, _ in shown):
        terminal.line(f"{readable(rest):>11}{'':>11}  ", Styled("the rest", "dim"))


def _trend(process: Process, device: str) -> str:
    history, climb, left = process.histories[device], process.climb(device), process.seconds_until_full(device)
    grew = f"grew by {readable(history.growth())}" if history.growth() else "is rising" if climb else "did not grow"
    text = f"{grew} in the {duration(history.seconds)} that it was watched"
    if climb:
        text += f". At {readable(60 * climb.bytes_per_second)} a minute"
        return text + (f", the card is full in about {duration(left)}" if left is not None else "")
    return text + ", but not steadily so far" * bool(history.growth() and process.run["ending"] == "running")
