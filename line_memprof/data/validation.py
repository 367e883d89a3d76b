"""Checks parsed JSON against the schema, so that a damaged profile fails at once and in one place."""

from __future__ import annotations

from datetime import datetime
from typing import Any

import msgspec

from line_memprof.data.schema import Document


def is_sound(document: Any) -> bool:
    try:
        msgspec.convert(document, Document)  # its result is not used, since it lacks the keys of later releases
        if "run" in document:
            datetime.fromisoformat(document["run"]["started"])
    except (msgspec.ValidationError, ValueError):
        return False
    functions = {(one["file"], one["first_line"], one["name"]) for one in document["functions"]}
    devices = document["devices"].keys()
    timelines = [device["timeline"] for device in document["devices"].values() if "timeline" in device]
    if not all(len(point) == 4 and -1 <= point[3] < len(one["places"]) for one in timelines for point in one["points"]):
        return False
    per_point = [(one[key], one["points"]) for one in timelines for key in ("seconds", "steps", "phases") if key in one]
    if any(len(values) != len(points) for values, points in per_point):
        return False
    return all(
        (line["file"], line["first_line"], line["function"]) in functions and line["memory"].keys() <= devices
        for line in document["lines"]
    ) and all(path["parent"] is None or 0 <= path["parent"] < at for at, path in enumerate(document["call_paths"]))
