"""Deletes a variable after its last use, where it would otherwise live through the peak."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.calls import Site
from line_memprof.data.findings import Idle
from line_memprof.editing.changes import Insert
from line_memprof.editing.edits import Edit, EditKind, Proposal
from line_memprof.remedies._way import Evidence, Way, any_of, finding_of

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


KIND = EditKind("del")
_LEAST_SHARE = 0.03
_MOST_TRIED = 3


def ways(evidence: Evidence) -> Iterator[Way]:
    cures = any_of(finding_of(Idle, what=Idle.What.OLD_OUTPUTS), finding_of(Idle, what=Idle.What.NOT_READ_AGAIN))
    yield Way("del it as soon as you have used it.", cures, functools.partial(_propose, evidence))


def _propose(evidence: Evidence, editor: Editor) -> Iterator[Proposal]:
    deletions = dict.fromkeys(filter(None, (_deletion(evidence, editor, site) for site in _owners(evidence))))
    for deletion in list(deletions)[:_MOST_TRIED]:
        yield Edit(KIND, (deletion,))


def _owners(evidence: Evidence) -> list[Site]:
    """The lines below which much of the peak was made, other than the weights. Largest first."""
    paths, sizes = evidence.document["call_paths"], Counter[Site]()
    for path in paths:
        size, at = max(path["at_peak"].values(), default=0), path
        while size:
            sizes[Site(at["file"], at["lineno"])] += size
            if at["parent"] is None:
                break
            at = paths[at["parent"]]
    for share in evidence.device.get("at_peak_shares", []):
        if share["name"] == "weights" and (line := share["via"] or share["line"]):
            sizes[Site(line["file"], line["lineno"])] -= share["bytes"]
    return [site for site, size in sizes.most_common() if size >= _LEAST_SHARE * (evidence.device["peak"] or 0)]


def _deletion(evidence: Evidence, editor: Editor, site: Site) -> Insert | None:
    """A run sees only the first steps, so it is the source that has to show that nothing reads the variable later."""
    if not (found := editor.statement(site)):
        return None
    source, statement = found
    if not source.has_private_variables(statement, is_script=source is editor.source(editor.main_file)):
        return None
    peak = evidence.device.get("peak_stack", [])
    peak_lines = [place["lineno"] for place in peak if os.path.realpath(place["file"]) == source.path]
    start = source.span(statement).end.line
    useful = {
        name: last
        for name, last in source.last_uses(statement).items()
        if not any(start < lineno <= source.span(last).end.line for lineno in peak_lines)
    }
    if not useful:
        return None
    last = max(useful.values(), key=lambda use: source.span(use).end.line)
    return Insert(source, last, f"del {', '.join(useful)}")
