"""What a trial's witness saw the job do, and where in the user's source."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

FILE_VARIABLE = "LINE_MEMPROF_WITNESS"
CLOSELY_VARIABLE = "LINE_MEMPROF_WITNESS_CLOSELY"


class Site(NamedTuple):
    file: str
    lineno: int
    call_end: tuple[int, int] | None = None  # a line, and a column in UTF-8 bytes. Python 3.10 does not know it


@dataclass(frozen=True)
class Event:
    what: str
    stack: tuple[Site, ...]  # the user's frames, innermost first
    is_direct: bool  # the innermost of them made the call itself, and not through a library
    facts: dict[str, Any]


def read(path: Path) -> list[Event]:
    """In the order in which each first happened."""
    lines = dict.fromkeys(path.read_text().splitlines()) if path.exists() else {}
    return [
        Event(what, tuple(Site(file, lineno, end and tuple(end)) for file, lineno, end in stack), is_direct, facts)
        for what, stack, is_direct, facts in map(json.loads, lines)
    ]
