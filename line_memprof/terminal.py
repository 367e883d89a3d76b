"""Writes lines so that a program's own text stays text, with colour only where a person is looking."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

# Control characters other than tab, and the marks that reorder or break a line.
_ACTIVE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_CLEAR, _NO_WRAPPING, _WRAPPING = "\x1b[H\x1b[J", "\x1b[?7l", "\x1b[?7h"


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


class Styled(NamedTuple):
    text: str
    style: str | None


class Terminal:
    def __init__(self, stream: IO[str] | None = None) -> None:
        self._stream = sys.stdout if stream is None else stream
        self._encoding = getattr(self._stream, "encoding", None) or "utf-8"
        self.can_redraw = getattr(self._stream, "isatty", bool)() and os.environ.get("TERM") != "dumb"
        self._colour = self.can_redraw and not os.environ.get("NO_COLOR")

    def line(self, *parts: str | Styled) -> None:
        text = "".join(map(self._render, parts)).rstrip(" ")
        self._stream.write(text.encode(self._encoding, "backslashreplace").decode(self._encoding) + "\n")

    def lines(self, rows: Iterable[Iterable[str | Styled]]) -> None:
        for row in rows:
            self.line(*row)

    @contextmanager
    def at_once(self, *, as_screen: bool = False) -> Iterator[Terminal]:
        """Gathers lines into a single write. A screen replaces what the terminal shows, and is cut to its size."""
        stream, self._stream = self._stream, io.StringIO()
        try:
            yield self
            text = self._stream.getvalue()
            if as_screen:
                height = os.get_terminal_size(stream.fileno()).lines or 24
                text = _CLEAR + _NO_WRAPPING + "".join(text.splitlines(keepends=True)[: height - 1]) + _WRAPPING
            stream.write(text)
            stream.flush()
        finally:
            self._stream = stream

    def table(self, titles: list[str], rows: list[list[str]], left: int = 1) -> None:
        """Right-aligned figures, then `left` columns of text."""
        widths = [max(len(inert(row[at])) for row in (titles, *rows)) for at in range(len(titles))]
        for row in (titles, *rows):
            cells = [
                cell.ljust(widths[at]) if at >= len(row) - left else cell.rjust(widths[at])
                for at, cell in enumerate(row)
            ]
            self.line(Styled("  ".join(cells).rstrip(), "bold" if row is titles else None))

    def _render(self, part: str | Styled) -> str:
        text, style = (part, None) if isinstance(part, str) else part
        return f"\x1b[{_CODES[style]}m{inert(text)}\x1b[0m" if text and style and self._colour else inert(text)
