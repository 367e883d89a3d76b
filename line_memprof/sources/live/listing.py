"""Describes watched code for a profile: its name and its own lines of source."""

from __future__ import annotations

import functools
import linecache
from types import CodeType

from line_memprof import origins
from line_memprof.data.schema import Function
from line_memprof.tracing.code_objects import code_in_source, last_line
from line_memprof.tracing.source_text import read_source
from line_memprof.tracing.watchlist import WatchedCode


class Lister:
    def __init__(self) -> None:
        self._names: dict[str, dict[tuple[str, int], str]] = {}
        self._is_library = functools.cache(origins.is_library)  # it asks the file system

    def describe(self, watched: WatchedCode, lines_run: set[int]) -> Function:
        code = watched.code
        source = (
            watched.source
            if watched.source is not None
            else linecache.getlines(watched.file) or read_source(watched.file)
        )
        if watched.block_start is not None:
            start = watched.block_start
            end = max(start, last_line(code, {start, *lines_run}))
        else:
            start, end = code.co_firstlineno, max([last_line(code), *lines_run])  # one of its twins may be longer
        return {
            "file": watched.file,
            "name": watched.name or self._qualified_name(watched.file, source, code),
            "first_line": code.co_firstlineno,
            "source_start": start,
            "source": [line.rstrip("\r\n") for line in source[start - 1 : end]],
            "library": self._is_library(watched.file),
            "compiled": False,
        }

    def _qualified_name(self, file: str, source: list[str], code: CodeType) -> str:
        if file not in self._names:
            inner = code_in_source(file, source).items()
            self._names[file] = {(one.co_name, one.co_firstlineno): name for one, name in inner}
        return self._names[file].get((code.co_name, code.co_firstlineno), code.co_name)
