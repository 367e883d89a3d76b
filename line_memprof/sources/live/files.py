"""What a profile keeps about source files, beside their profiled functions."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from line_memprof import origins
from line_memprof.data.schema import CONFIG_SUFFIXES, Function
from line_memprof.tracing.watchlist import WatchedCode

_MOST_CHARACTERS = 10**6
_LARGEST_CONFIG, _LARGEST_READ = 2**15, 2**22


def other_files(ran: Iterable[WatchedCode], functions: list[Function]) -> dict[str, list[str]]:
    """The edit that changed a peak is often in a file of settings, which allocates nothing. The smallest are kept."""
    whole = {one["file"] for one in functions if one["name"] == "<module>"}
    sources = {
        one.file: one.source
        for one in ran
        if one.code.co_name == "<module>" and one.source and one.block_start is None and one.file not in whole
        if not origins.is_library(one.file)
    }
    kept, room = {}, _MOST_CHARACTERS
    for size, file in sorted((sum(map(len, source)), file) for file, source in sources.items()):
        if (room := room - size) >= 0:
            kept[file] = [line.rstrip("\r\n") for line in sources[file]]
    return kept


def configs_given(command: Iterable[str]) -> dict[str, list[str]]:
    """The config files that a command names. A long one is more likely data, so only its checksum is kept."""
    found = {}
    for word in command:
        path = os.path.realpath(word.rpartition("=")[2]) if word.endswith(CONFIG_SUFFIXES) else ""
        with contextlib.suppress(OSError):
            if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_READ:
                content = Path(path).read_bytes()
                is_data = len(content) > _LARGEST_CONFIG or (path.endswith(".json") and content.lstrip()[:1] == b"[")
                text = f"(a file whose checksum is {zlib.crc32(content):08x})" if is_data else _readable(content)
                found[path] = text.splitlines()
    return found


def _readable(content: bytes) -> str:
    """JSON is laid out with one value to a line, whatever it was."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.dumps(json.loads(content), indent=2, ensure_ascii=False)
    return content.decode("utf-8-sig", "replace")


def notebook_shell() -> Any:
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def cell_names(files: Iterable[str]) -> dict[str, str]:
    describe = getattr(getattr(notebook_shell(), "compile", None), "format_code_name", None)
    return {file: found[1] for file in set(files) if (found := describe(file))} if describe else {}
