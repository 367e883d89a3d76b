"""JSON and CSV."""

from __future__ import annotations

import csv
import json
from typing import IO, Any

from line_memprof.data.profile import ProfileData
from line_memprof.reports import columns
from line_memprof.reports.options import Options
from line_memprof.reports.selection import ranked_rows
from line_memprof.terminal import inert

_LAST_FIELDS = ("outside", "pinned")  # after the source, so that the released columns keep their places


def write_json(profiles: dict[str, ProfileData], stream: IO[str], options: Options) -> None:
    """One profile gives its JSON form. Several give a list of them, each with its `path`."""

    def chosen(profile: ProfileData) -> dict[str, Any]:
        lines = {id(line): line for line, _ in ranked_rows(profile, options)}
        return {**profile.document, "lines": list(lines.values())}

    if len(profiles) == 1:
        stream.write(json.dumps(chosen(next(iter(profiles.values()))), indent=1))
    else:
        stream.write(json.dumps([{"path": path, **chosen(profile)} for path, profile in profiles.items()]))
    stream.write("\n")


def _text_cell(text: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return "'" + inert(text) if text.lstrip().startswith(("=", "+", "-", "@")) else inert(text)


def write_csv(profiles: dict[str, ProfileData], stream: IO[str], options: Options) -> None:
    """A row for each line and device. A figure that was not measured is empty."""
    writer = csv.writer(stream, lineterminator="\n")
    first = [field for field in columns.TITLES if field not in _LAST_FIELDS]
    opening = ["profile", "dry_run", "file", "function", "lineno", "device", "hits"]
    writer.writerow([*opening, *first, "unit", "source", *_LAST_FIELDS])
    for path, profile in profiles.items():
        document = profile.document
        for line, device in ranked_rows(profile, options):
            sizes = {field: columns.value(line, device, field) for field in columns.TITLES if document["measured"]}
            cells = {field: options.unit.number(size) for field, size in sizes.items() if size is not None}
            writer.writerow(
                [
                    _text_cell(path),
                    str(document["dry_run"]).lower(),
                    _text_cell(line["file"]),
                    _text_cell(line["function"]),
                    line["lineno"],
                    _text_cell(device),
                    line["hits"],
                    *(cells.get(field, "") for field in first),
                    options.unit.name,
                    _text_cell(line["source"]),
                    *(cells.get(field, "") for field in _LAST_FIELDS),
                ]
            )
