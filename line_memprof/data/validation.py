"""Checks parsed JSON against the schema, so that a damaged profile fails at once and in one place."""

from __future__ import annotations

import types
import typing
from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any

from line_memprof.data.schema import Document

Check = Callable[[Any], bool]


def _scalar_types(hint: Any) -> frozenset[type] | None:
    if hint is float:  # JSON may write a whole number
        return frozenset((int, float))
    options = typing.get_args(hint) if isinstance(hint, types.UnionType) else (hint,)
    return frozenset(options) if {*options} <= {int, str, bool, type(None)} else None


@cache
def _check_for(hint: Any) -> Check:
    if scalars := _scalar_types(hint):
        return lambda value: type(value) in scalars
    if type(None) in typing.get_args(hint):
        present = _check_for(typing.get_args(hint)[0])
        return lambda value: value is None or present(value)
    if typing.is_typeddict(hint):
        return _check_record(hint)
    container, item = typing.get_origin(hint), _check_for(typing.get_args(hint)[-1])
    if container is list:
        return lambda value: type(value) is list and all(map(item, value))
    return lambda value: type(value) is dict and all(map(item, value.values()))


def _check_record(hint: Any) -> Check:
    fields = typing.get_type_hints(hint)
    # Required scalars are most of a profile, so they are tested without a call each.
    scalars = [(key, kinds) for key in hint.__required_keys__ if (kinds := _scalar_types(fields[key]))]
    others = [(key, _check_for(fields[key]), key in hint.__optional_keys__) for key in fields.keys() - dict(scalars)]

    def check(value: Any) -> bool:
        if type(value) is not dict:
            return False
        for key, kinds in scalars:
            if type(value.get(key, ...)) not in kinds:
                return False
        for key, item, optional in others:  # noqa: SIM110
            if not (item(value[key]) if key in value else optional):
                return False
        return True

    return check


def is_sound(document: Any) -> bool:
    if not _check_for(Document)(document):
        return False
    try:
        if "run" in document:
            datetime.fromisoformat(document["run"]["started"])
    except ValueError:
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
