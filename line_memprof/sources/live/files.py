"""What a profile keeps about source files, beside their profiled functions."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from line_memprof import origins
from line_memprof.data.schema import Function
from line_memprof.tracing.watchlist import WatchedCode

_MOST_CHARACTERS = 10**6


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


def notebook_shell() -> Any:
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def cell_names(files: Iterable[str]) -> dict[str, str]:
    describe = getattr(getattr(notebook_shell(), "compile", None), "format_code_name", None)
    return {file: found[1] for file in set(files) if (found := describe(file))} if describe else {}
