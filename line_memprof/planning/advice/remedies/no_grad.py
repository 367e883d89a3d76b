"""Runs a model without autograd where no backward pass uses its graph."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator

from libcst import matchers

from line_memprof.planning.advice.edit import Edit, Evidence, Kind, Proposal
from line_memprof.planning.advice.rewriting import (
    Enclose,
    Import,
)
from line_memprof.planning.events import Site

KIND = Kind("no_grad", "none")


def propose(evidence: Evidence) -> Iterator[Proposal]:
    findings = [one for one in evidence.outcome.profile.document["findings"] if one["kind"] == "unused_graph"]
    for line in dict.fromkeys(
        (os.path.realpath(edit["file"]), edit["lineno"]) for one in findings if (edit := one.get("edit"))
    ):
        for site in _lines_to_try(evidence, line):
            if (found := evidence.statement(Site(*site))) and not matchers.findall(found[1], matchers.Yield()):
                source, statement = found
                changes = Enclose(source, statement, statement, "torch.no_grad()"), Import(source, "torch")
                yield Edit(dataclasses.replace(KIND, group=str(line)), changes)


def _lines_to_try(evidence: Evidence, line: tuple[str, int]) -> list[tuple[str, int]]:
    """Training may go through the same line. Then the callers' lines at which the ways part are tried too."""
    stacks = {tuple((one.file, one.lineno) for one in event.stack) for event in evidence.events("forward")}
    stacks = {stack for stack in stacks if line in stack}
    counts = Counter(site for stack in stacks for site in set(stack))
    partings = (next((site for site in stack if counts[site] < len(stacks)), line) for stack in sorted(stacks))
    return list(dict.fromkeys([line, *partings]))
