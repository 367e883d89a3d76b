"""Short names for files and lines."""

from __future__ import annotations

import contextlib
import os
import re

from line_memprof.data.schema import Place

LineKey = tuple[str, str, int]

_starting_folder: str | None = None


def keep_current_folder() -> None:
    """For a command. Its report is read in the shell that started it, wherever the program has gone since."""
    global _starting_folder
    with contextlib.suppress(OSError):
        _starting_folder = os.getcwd()


def line_key(place: Place) -> LineKey:
    return place["file"], place["function"], place["lineno"]


def short_path(path: str) -> str:
    """Relative to its library folder or to the current one, where it is inside either."""
    if len(parts := re.split(r"/(?:site|dist)-packages/", path)) > 1:
        return parts[-1]
    with contextlib.suppress(OSError):
        return path.removeprefix((_starting_folder or os.getcwd()).rstrip(os.sep) + os.sep)
    return path


def short_place(place: Place) -> str:
    return f"{short_path(place['file'])}:{place['lineno']}"


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
