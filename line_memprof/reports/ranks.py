"""Several profiles side by side: the worst, and the lines on which they differ. They are never summed."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from line_memprof.data import records
from line_memprof.data.places import LineKey, clipped, line_key, short_path, short_place
from line_memprof.data.profile import ProfileData
from line_memprof.data.schema import Line, WordedFinding
from line_memprof.reports import cards, columns, explanations, summary
from line_memprof.reports.options import Options
from line_memprof.reports.owners import fullest_device
from line_memprof.sizes import readable
from line_memprof.terminal import Styled, Terminal

Profiles = Mapping[str, ProfileData]  # by path

_MOST_COLUMNS = 4
_MOST_LISTED = 6
_DIFFERING_LINES = 15


def labels(paths: list[str]) -> dict[str, str]:
    """`rank3` where that tells the files apart, else the path; in natural order."""
    ordered = sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(12), path))
    tags = [
        re.findall(r"\.((?:rank|pid)\d+(?:\.(?:pid|requeue|restart)\d+)*)\b", os.path.basename(path))
        for path in ordered
    ]
    names = [
        records.process_named_by(path) or (tag[-1] if tag else short_path(path))
        for tag, path in zip(tags, ordered, strict=True)
    ]
    return dict(zip(ordered, names if len(set(names)) == len(names) else map(short_path, ordered), strict=True))


def _peak(profile: ProfileData) -> int | None:
    device = fullest_device(profile)
    return profile.document["devices"][device]["peak"] if device else 0 if profile.document["measured"] else None


def worst(profiles: Profiles) -> tuple[str, ProfileData]:
    path = max(of_latest_run(profiles), key=lambda one: _peak(profiles[one]) or 0)
    return path, profiles[path]


def of_latest_run(profiles: Profiles) -> dict[str, ProfileData]:
    """In natural order, and without the files that an earlier run of the job has left."""
    names = labels(list(profiles))
    earlier = _from_earlier_runs(profiles, names)
    return {path: profiles[path] for path in names if path not in earlier}


def _are_one_job(names: dict[str, str]) -> bool:
    """Else they are runs that someone compares on purpose."""
    return any(name != short_path(path) for path, name in names.items())


def _from_earlier_runs(profiles: Profiles, names: dict[str, str]) -> set[str]:
    """Of one job's files, those left over from before. Ranks that were started apart have no id in common."""
    runs = {path: one.document["run"] for path, one in profiles.items() if "run" in one.document}
    if len(runs) < 2 or not _are_one_job(names):
        return set()
    began = {path: datetime.fromisoformat(run["started"]).timestamp() for path, run in runs.items()}
    newest = max(began, key=lambda path: began[path])
    return {
        path
        for path, run in runs.items()
        if run["id"] != runs[newest]["id"]
        and run["ending"] != "running"
        and began[path] + run["seconds"] < began[newest]
    }


def write_overview(profiles: Profiles, terminal: Terminal) -> None:
    names = labels(list(profiles))
    by_peak = sorted(names, key=lambda path: -(_peak(profiles[path]) or 0))
    earlier = _from_earlier_runs(profiles, names)
    rows = []
    for path in by_peak if len(by_peak) <= _MOST_LISTED else [*by_peak[: _MOST_LISTED - 2], "", by_peak[-1]]:
        if not path:
            rows.append(["...", "", f"{len(by_peak) - _MOST_LISTED + 1} more"])
            continue
        marks = ["dry run"] * profiles[path].document["dry_run"] + ["has warnings"] * bool(profiles[path].warnings)
        marks += ["ran out of memory"] * bool(profiles[path].document["ooms"])
        marks += ["from an earlier run"] * (path in earlier)
        name = names[path] + (f" ({', '.join(marks)})" if marks else "")
        rows.append([readable(_peak(profiles[path])), fullest_device(profiles[path]) or "", name])
    terminal.table(["Peak", "Device", "Profile"], rows, left=2)
    if earlier:
        note = f"{len(earlier)} of these files ended before the newest one's run began. Delete them to see it alone."
        terminal.line(Styled(note, "yellow"))
    if _are_one_job(names):
        cards.write({name: profiles[path] for path, name in names.items() if path not in earlier}, terminal)
    runs = {path: one.document["run"] for path, one in of_latest_run(profiles).items() if "run" in one.document}
    failures = {path: run["first_failure"] for path, run in runs.items() if "first_failure" in run}
    # One that caught its errors and went on to its end did not bring the job down.
    fatal = [path for path in failures if any(error["fatal"] for error in profiles[path].document["ooms"])]
    terminal.line()
    if path := min(fatal or failures, key=lambda path: failures[path], default=""):
        heading = f"First of {len(fatal or failures)} to run out of memory, at {failures[path]}"
    else:
        heading, path = f"Worst of {len(profiles)}", worst(profiles)[0]
    terminal.line(Styled(f"{heading}: {names[path]} ({short_path(path)})", "bold"))
    summary.write(profiles[path], terminal, rows=15, with_verdict=False)
    _write_others_mistakes(profiles, names, path, terminal)


def _write_others_mistakes(profiles: Profiles, names: dict[str, str], worst_path: str, terminal: Terminal) -> None:
    """The process that is to blame may not be the one with the highest peak."""
    said = {(one["kind"], line_key(one)) for one in profiles[worst_path].document["findings"]}
    others: dict[object, list[tuple[str, WordedFinding]]] = defaultdict(list)
    for path, name in names.items():
        for finding in profiles[path].document["findings"]:
            if finding.get("is_mistake") and (key := (finding["kind"], line_key(finding))) not in said:
                others[key].append((name, finding))
    for (name, finding), *rest in list(others.values())[:2]:
        terminal.line(Styled(f"In {name}{f' and {len(rest)} more' * bool(rest)}:", "bold"))
        explanations.write_findings([finding], terminal)


def write(profiles: Profiles, terminal: Terminal, options: Options) -> None:
    write_overview(profiles, terminal)
    terminal.line()
    names = labels(list(profiles))
    differing = differences([profiles[path] for path in names], options.sort)
    if not differing:
        terminal.line("No line differs between these profiles.")
        return

    side_by_side = len(names) <= _MOST_COLUMNS
    rows = []
    for difference in differing[: options.top or _DIFFERING_LINES]:
        line, field, values = difference
        number = str if field == "hits" else options.unit.number
        if side_by_side:
            figures = [*map(number, values)]
        else:
            figures = [*map(number, difference.spread), list(names.values())[difference.highest]]
        rows.append([columns.TITLES.get(field, "Hits"), *figures, short_place(line), clipped(line["source"], 60)])
    terminal.line(Styled(f"Lines that differ, in {options.unit.name} ({len(rows)} of {len(differing)}):", "bold"))
    titles = list(names.values()) if side_by_side else ["Lowest", "Median", "Highest", "On"]
    terminal.table(["Figure", *titles, "Line", "Line Contents"], rows, left=2)


class Difference(NamedTuple):
    line: Line
    field: str
    values: list[int]  # one for each profile

    @property
    def spread(self) -> list[int]:
        """The lowest, the median and the highest."""
        ordered = sorted(self.values)
        return [ordered[0], ordered[len(ordered) // 2], ordered[-1]]

    @property
    def highest(self) -> int:
        """The index of the profile that has the most."""
        return self.values.index(max(self.values))


def differences(profiles: list[ProfileData], only_field: str | None = None) -> list[Difference]:
    """For each line, the first field on which the profiles' fullest devices differ. Widest gap first."""
    fields = [only_field] if only_field else ["at_peak", "net", "peak"]
    seen: dict[LineKey, tuple[Line, list[Line | None]]] = {}
    devices = [fullest_device(profile) or "" for profile in profiles]
    for at, profile in enumerate(profiles):
        for line in profile.document["lines"]:
            if line["memory"] or "hits" in fields:
                key = line_key(line)
                if key not in seen:
                    seen[key] = line, [None] * len(profiles)
                seen[key][1][at] = line
    # A figure that some profile did not measure cannot be compared.
    if any(_peak(profile) is None for profile in profiles):
        fields = [field for field in fields if field in ("net", "hits")]
    found = []
    for line, versions in seen.values():
        for field in fields:
            values = [
                (one and columns.value(one, device, field)) or 0 for one, device in zip(versions, devices, strict=True)
            ]
            if min(values) != max(values):
                found.append(Difference(line, field, values))
                break
    return sorted(found, key=lambda one: min(one.values) - max(one.values))
