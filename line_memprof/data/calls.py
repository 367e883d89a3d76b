"""Calls of the library code that we know: where the program made each, and the options that it set."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from line_memprof.data.schema import SavedCall


class Site(NamedTuple):
    """A place in the user's source."""

    file: str
    lineno: int
    call_end: tuple[int, int] | None = None  # a line, and a column in UTF-8 bytes


@dataclass(frozen=True)
class Call:
    what: str  # sources/live/calls.py says which there are, and their options
    stack: tuple[Site, ...]  # the user's frames, innermost first
    is_direct: bool  # the innermost of them made the call itself, and not through a library
    options: dict[str, Any]

    def saved(self) -> SavedCall:
        stack: Any = [site._asdict() | {"call_end": site.call_end and list(site.call_end)} for site in self.stack]
        return {"what": self.what, "stack": stack, "is_direct": self.is_direct, "options": self.options}

    @classmethod
    def from_saved(cls, saved: SavedCall) -> Call:
        stack = [Site(site["file"], site["lineno"], tuple(site["call_end"] or ()) or None) for site in saved["stack"]]  # type: ignore[arg-type]
        return cls(saved["what"], tuple(stack), saved["is_direct"], saved["options"])
