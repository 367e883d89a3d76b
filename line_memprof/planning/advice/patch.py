"""Unified diffs that `patch -p1` and `git apply` take in the current folder."""

from __future__ import annotations

import difflib
import io
import os

from line_memprof.planning.advice.source import Source


def unified(files: dict[Source, bytes]) -> bytes:
    lines: list[bytes] = []
    for source, content in sorted(files.items(), key=lambda item: item[0].path):
        name = os.fsencode(os.path.relpath(source.path))
        name += b"\t" * (b" " in name)  # which tells both tools where it ends
        before, after = io.BytesIO(source.content).readlines(), io.BytesIO(content).readlines()
        lines += difflib.diff_bytes(difflib.unified_diff, before, after, b"a/" + name, b"b/" + name)
    return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)
