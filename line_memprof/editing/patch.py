"""Unified diffs that `patch -p1` and `git apply` take in the current folder."""

from __future__ import annotations

import difflib
import io
import os

from line_memprof.data.secrets import Hider
from line_memprof.editing.source import Source


def unified(files: dict[Source, bytes], *, hides_secrets: bool) -> bytes:
    """It has fewer lines of context where that keeps a secret out. A patch with a hidden secret will not apply."""
    lines: list[bytes] = []
    for source, content in sorted(files.items(), key=lambda item: item[0].path):
        name = os.fsencode(os.path.relpath(source.path))
        name += b"\t" * (b" " in name)  # which tells both tools where it ends
        for context in 3, 2, 1:  # `git apply` needs some
            exact = _diff(name, source.content, content, context)
            hidden = _diff(name, _hidden(source.content), _hidden(content), context)
            if hidden == exact:
                break
        lines += hidden if hides_secrets else exact
    return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)


def _diff(name: bytes, before: bytes, after: bytes, context: int) -> list[bytes]:
    old, new = io.BytesIO(before).readlines(), io.BytesIO(after).readlines()
    return list(difflib.diff_bytes(difflib.unified_diff, old, new, b"a/" + name, b"b/" + name, n=context))


def _hidden(source: bytes) -> bytes:
    (text,) = Hider().in_source([source.decode(errors="surrogateescape")])
    return text.encode(errors="surrogateescape")
