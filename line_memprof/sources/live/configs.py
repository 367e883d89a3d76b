"""What a profile keeps of the program's config files, so that a diff can show their edits."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import sys
import time
import zlib
from collections.abc import Iterable
from pathlib import Path

from line_memprof import origins
from line_memprof.data import places
from line_memprof.data.schema import CONFIG_SUFFIXES

_LARGEST_CONFIG, _LARGEST_READ = 2**15, 2**22
_MOST_LOOKS, _MOST_NEIGHBOURS = 64, 100
_NUMBER = r"(?:[-+]?\d[\d_]*(?:\.\d*)?(?:e[-+]?\d+)?|true|false|null)"
_VALUE = rf"(?:{_NUMBER}|\[(?:\s*{_NUMBER}\s*,?)*\]|[{{\[])"
_HEADING_OR_NUMBER = re.compile(
    rf"""[\s-]*["']?[a-z_][\w.-]*["']?\s*[=:]\s*{_VALUE}?,?\s*|\s*\[[\w.-]+\]\s*""", re.IGNORECASE
)


class ConfigLog:
    def __init__(self, command: Iterable[str]) -> None:
        """The files that the command names are read now, since the user may edit them while it runs."""
        self.files: dict[str, list[str]] = {}
        self._started = time.time()
        for word in command:
            path = os.path.realpath(word.rpartition("=")[2]) if word.endswith(CONFIG_SUFFIXES) else ""
            if (lines := _lines_of(path)) is not None:
                self.files[path] = lines
        self._looked_at = set(self.files)

    def saw_opened(self, name: str) -> None:
        """As the program opens a file to read it. It may hold passwords or data, so only its numbers are kept."""
        if len(self._looked_at) >= _MOST_LOOKS:
            return
        with contextlib.suppress(OSError, ValueError):  # the program is about to meet the same error
            if not _is_in_project(name) or (path := os.path.realpath(name)) in self._looked_at:
                return
            self._looked_at.add(path)
            is_output = os.path.getmtime(path) >= self._started
            if not (is_output or origins.is_installed(path) or _is_one_of_many(path)) and (lines := _lines_of(path)):
                self.files[path] = _only_numbers(lines)


def _is_in_project(name: str) -> bool:
    """Below the current folder or the script's. Hidden folders hold caches and logins."""
    path = Path(os.path.abspath(name))
    folders = [folder for folder in (places.base_folder(), *sys.path[:1]) if folder and path.is_relative_to(folder)]
    return any(not any(part.startswith(".") for part in path.relative_to(folder).parts) for folder in folders)


def _is_one_of_many(path: str) -> bool:
    """Then it is a sample of a dataset."""
    with os.scandir(os.path.dirname(path)) as entries:
        names = [entry.name for entry in itertools.islice(entries, 10 * _MOST_NEIGHBOURS)]
    return sum(name.endswith(".json") for name in names) > _MOST_NEIGHBOURS


def _lines_of(path: str) -> list[str] | None:
    """A long file is more likely data, so only its checksum is kept. JSON is laid out with one value to a line."""
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > _LARGEST_READ:
            return None
        content = Path(path).read_bytes()
    except OSError:
        return None
    if len(content) > _LARGEST_CONFIG or (path.endswith(".json") and content.lstrip()[:1] == b"["):
        return [f"(a file whose checksum is {zlib.crc32(content):08x})"]
    with contextlib.suppress(ValueError, RecursionError):
        return json.dumps(json.loads(content), indent=2, ensure_ascii=False).splitlines()
    return content.decode("utf-8-sig", "replace").splitlines()


def _only_numbers(lines: list[str]) -> list[str]:
    """Each stays on its line. The checksum of the rest is too short to confirm a guess at a password."""
    settings = [line.partition(" #")[0] for line in lines]
    kept = [line if _HEADING_OR_NUMBER.fullmatch(line) else "" for line in settings]
    rest = "".join(line.strip() for line, one in zip(settings, kept, strict=True) if not one and line[:1] != "#")
    return [*kept, f"(other settings, whose checksum is {zlib.crc32(rest.encode(errors='replace')) % 2**16:04x})"]
