"""Runs a model without autograd where no backward pass uses its graph."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.calls import Site
from line_memprof.data.findings import UnusedGraph
from line_memprof.editing.changes import Enclose, Import
from line_memprof.editing.edits import Edit, EditKind, Proposal
from line_memprof.remedies._way import Evidence, Way, finding_of

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


KIND = EditKind("no_grad", drops_values=True, keeps_operators=True)
_WORDS = "Run it under torch.no_grad() or torch.inference_mode()."


def ways(evidence: Evidence) -> Iterator[Way]:
    words = "Pass create_graph=False, unless you train on these gradients."
    yield Way(words, finding_of(UnusedGraph, is_second_order=True), options=("create_graph",))
    words = "Other steps train on it, so skip the call in those that do not, or use torch.set_grad_enabled(...) there."
    yield Way(words, finding_of(UnusedGraph, is_used_at_times=True))
    yield Way(_WORDS, finding_of(UnusedGraph), functools.partial(_propose, evidence))


def _propose(evidence: Evidence, editor: Editor) -> Iterator[Proposal]:
    places = [finding.get("edit") for finding in evidence.document["findings"] if finding.get("remedy") == _WORDS]
    for line in dict.fromkeys(Site(os.path.realpath(place["file"]), place["lineno"]) for place in places if place):
        for source, statement in filter(None, map(editor.statement, _lines_to_try(evidence, line))):
            if not source.yields(statement):  # the caller would go on with gradients off
                changes = Enclose(source, statement, statement, "torch.no_grad()"), Import(source, "torch")
                yield Edit(dataclasses.replace(KIND, group=str(line)), changes)


def _lines_to_try(evidence: Evidence, line: Site) -> list[Site]:
    """Training may go through the same line. Then the callers' lines at which the ways part are tried too."""
    stacks = {tuple(Site(site.file, site.lineno) for site in call.stack) for call in evidence.calls("forward")}
    stacks = {stack for stack in stacks if line in stack}
    counts = Counter(site for stack in stacks for site in set(stack))
    partings = (next((site for site in stack if counts[site] < len(stacks)), line) for stack in sorted(stacks))
    return list(dict.fromkeys([line, *partings]))
