"""Deletes a variable after its last use, where it would otherwise live through the peak."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator

import libcst as cst
from libcst import matchers

from line_memprof.planning.advice.edit import Edit, Evidence, Kind, Proposal
from line_memprof.planning.advice.rewriting import (
    Insert,
)
from line_memprof.planning.advice.source import Source, assignment_in
from line_memprof.planning.events import Site

KIND = Kind("del", "none")
_LEAST_SHARE = 0.03
_MOST_TRIED = 3
_SCOPES = cst.FunctionDef, cst.ClassDef, cst.Module
_LEAVES_BLOCK = matchers.SimpleStatementLine([matchers.ZeroOrMore(), matchers.Return() | matchers.Raise()])


def propose(evidence: Evidence) -> Iterator[Proposal]:
    deletions = dict.fromkeys(filter(None, (_deletion(evidence, site) for site in _owners(evidence))))
    for deletion in list(deletions)[:_MOST_TRIED]:
        yield Edit(KIND, (deletion,))


def _owners(evidence: Evidence) -> list[Site]:
    """The lines below which much of the peak was made, other than the weights. Largest first."""
    paths, sizes = evidence.outcome.profile.document["call_paths"], Counter[Site]()
    for path in paths:
        size, at = max(path["at_peak"].values(), default=0), path
        while size:
            sizes[Site(at["file"], at["lineno"])] += size
            if at["parent"] is None:
                break
            at = paths[at["parent"]]
    for share in evidence.outcome.device.get("at_peak_shares", []):
        if share["name"] == "weights" and (line := share["via"] or share["line"]):
            sizes[Site(line["file"], line["lineno"])] -= share["bytes"]
    return [site for site, size in sizes.most_common() if size >= _LEAST_SHARE * evidence.outcome.peak]


def _deletion(evidence: Evidence, site: Site) -> Insert | None:
    """A run sees only the first steps, so it is the source that has to show that nothing reads the variable later."""
    if not (found := evidence.statement(site)) or (target := assignment_in(found[1])) is None:
        return None
    source, statement = found
    scope = next(one for one in source.ancestry(statement) if isinstance(one, _SCOPES))
    is_script = isinstance(scope, cst.Module) and source.path == os.path.realpath(evidence.main_file or "")
    if not (is_script or isinstance(scope, cst.FunctionDef)):  # other files may read it
        return None
    parts = [one.value for one in target.elements] if isinstance(target, cst.Tuple) else [target]
    last_uses = {one.value: _last_use(source, statement, one) for one in parts if isinstance(one, cst.Name)}
    peak = evidence.outcome.device.get("peak_stack", [])
    peak_lines = [one["lineno"] for one in peak if os.path.realpath(one["file"]) == source.path]
    start = source.span(statement).end.line
    useful = {
        name: last
        for name, last in last_uses.items()
        if last and not any(start < lineno <= source.span(last).end.line for lineno in peak_lines)
    }
    if not useful:
        return None
    last = max(useful.values(), key=lambda one: source.span(one).end.line)
    return Insert(source, last, f"del {', '.join(useful)}")


def _last_use(source: Source, assignment: cst.BaseStatement, target: cst.Name) -> cst.BaseStatement | None:
    """The statement of the same block, or None if the variable is read elsewhere, or by a function at any time."""
    block = list(source.block_of(assignment).body)
    later, last = block[block.index(assignment) + 1 :], assignment
    for use in source.uses_of(target):
        around = list(source.ancestry(use))
        holder = next((one for one in later if one in around), None)
        is_deferred = cst.FunctionDef, cst.Lambda, cst.GeneratorExp
        if holder is None or any(isinstance(one, is_deferred) for one in around[: around.index(holder) + 1]):
            return None
        last = max(last, holder, key=block.index)
    return None if matchers.matches(last, _LEAVES_BLOCK) else last
