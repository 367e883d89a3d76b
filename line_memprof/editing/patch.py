"""What a set of changes makes of a job, with a unified diff that `patch -p1` and `git apply` take."""

from __future__ import annotations

import difflib
import io
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from line_memprof.data.secrets import Hider
from line_memprof.editing.changes import Change, SetKey, SetVariable, SetWords, SourceChange
from line_memprof.editing.configs import Config, Key
from line_memprof.editing.rewriting import rewritten
from line_memprof.editing.source import Source


class Patched:
    def __init__(self, changes: Iterable[Change], command: Sequence[str] = ()) -> None:
        distinct = list(dict.fromkeys(changes))
        self._files: dict[Source | Config, bytes] = {}
        self._files |= rewritten(change for change in distinct if isinstance(change, SourceChange)).items()
        values: dict[Config, dict[Key, Any]] = defaultdict(dict)
        for change in distinct:
            if isinstance(change, SetKey):
                values[change.config][change.key] = json.loads(change.json)
        self._files |= {config: config.with_values(own) for config, own in values.items()}
        self.variables = {change.name: change.value for change in distinct if isinstance(change, SetVariable)}
        self.command = tuple(command)
        splices = [change for change in distinct if isinstance(change, SetWords)]
        for splice in reversed(sorted(splices, key=lambda splice: (splice.start, splice.stop))):
            self.command = (*self.command[: splice.start], *splice.words, *self.command[splice.stop :])

    @property
    def contents(self) -> dict[str, bytes]:
        return {file.path: content for file, content in self._files.items()}

    @property
    def has_secret(self) -> bool:
        return self.diff(hides_secrets=True) != self.diff(hides_secrets=False)

    def diff(self, *, hides_secrets: bool) -> bytes:
        """It has fewer lines of context where that keeps a secret out. One with a hidden secret will not apply."""
        lines: list[bytes] = []
        for file, content in sorted(self._files.items(), key=lambda item: item[0].path):
            name = os.fsencode(os.path.relpath(file.path))
            name += b"\t" * (b" " in name)  # which tells both tools where it ends
            for context in 3, 2, 1:  # `git apply` needs some
                exact = _diff(name, file.content, content, context)
                hidden = _diff(name, _hidden(file, file.content), _hidden(file, content), context)
                if hidden == exact:
                    break
            lines += hidden if hides_secrets else exact
        return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)


def _diff(name: bytes, before: bytes, after: bytes, context: int) -> list[bytes]:
    old, new = io.BytesIO(before).readlines(), io.BytesIO(after).readlines()
    return list(difflib.diff_bytes(difflib.unified_diff, old, new, b"a/" + name, b"b/" + name, n=context))


def _hidden(file: Source | Config, content: bytes) -> bytes:
    text = content.decode(errors="surrogateescape")
    text = Hider().in_source([text])[0] if isinstance(file, Source) else Hider().in_text(text)
    return text.encode(errors="surrogateescape")
