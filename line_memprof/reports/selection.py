"""Narrows and orders a profile's lines."""

from __future__ import annotations

from fnmatch import fnmatchcase

from line_memprof.data.profile import ProfileData, function_key_of, key_of
from line_memprof.data.schema import Line
from line_memprof.reports import columns
from line_memprof.reports.options import Options


def _matches(text: str, patterns: list[str]) -> bool:
    return not patterns or any(pattern in text or fnmatchcase(text, f"*{pattern}") for pattern in patterns)


def narrowed(profile: ProfileData, files: list[str], functions: list[str]) -> ProfileData:
    """Only the functions that match. A pattern is part of the name, or a glob."""
    if not files and not functions:
        return profile
    document = profile.document.copy()
    document["functions"] = [
        one for one in document["functions"] if _matches(one["file"], files) and _matches(one["name"], functions)
    ]
    document.pop("other_files", None)
    kept = {key_of(one) for one in document["functions"]}
    document["lines"] = [line for line in document["lines"] if function_key_of(line) in kept]
    files_and_names = {(file, name) for file, _, name in kept}
    document["findings"] = [one for one in document["findings"] if (one["file"], one["function"]) in files_and_names]
    return ProfileData(document)


def ranked_rows(profile: ProfileData, options: Options) -> list[tuple[Line, str]]:
    """A row for each line and device. A line that used none has one row, with no device."""
    rows = [
        (line, device)
        for line in profile.document["lines"]
        for device in line["memory"] or ([] if options.strip_zeros and not line.get("pinned") else [""])
    ]
    if options.sort or options.top:
        fields = (options.sort or "at_peak", "peak", "net")
        rows.sort(key=lambda row: [-(columns.value(row[0], row[1], field) or 0) for field in fields])
    return rows[: options.top]
