"""Frees the last step's gradients before the forward pass, and not after it."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst
from libcst import matchers

from line_memprof.planning.advice.edit import Edit, Evidence, Kind, Proposal
from line_memprof.planning.advice.rewriting import (
    Change,
    Insert,
    Remove,
    Replace,
)
from line_memprof.planning.advice.source import Source
from line_memprof.planning.events import Event

KIND = Kind("zero_grad", "none")
_FOR_LIGHTNING = """def optimizer_step(self, *args, **kwargs):
    super().optimizer_step(*args, **kwargs)
    self.zero_grad()"""


def propose(evidence: Evidence) -> Iterator[Proposal]:
    forwards = [one for one in evidence.events("forward") if one.facts["has_gradients"]]
    changes = _in_lightning(evidence) if evidence.events("lightning_module") else _moved(evidence, forwards)
    if forwards and (found := tuple(changes)):
        yield Edit(KIND, found)


def _moved(evidence: Evidence, forwards: list[Event]) -> Iterator[Change]:
    """Only within one block, and past no backward pass or step, so the same gradients are summed and used."""

    def lines(source: Source, events: list[Event]) -> set[int]:
        return {site.lineno for event in events for site in event.stack if site.file == source.path}

    for source, call in dict.fromkeys(filter(None, map(evidence.call, evidence.events("zero_grad")))):
        statement = source.statement_at(source.span(call).start.line)
        if not (isinstance(statement, cst.SimpleStatementLine) and len(statement.body) == 1):
            continue
        block = list(source.block_of(statement).body)
        barriers, first = lines(source, evidence.events("backward") + evidence.events("step")), None
        for earlier in reversed(block[: block.index(statement)]):
            reads_gradients = matchers.findall(earlier, matchers.Attribute(attr=matchers.Name("grad")))
            if reads_gradients or any(source.covers(earlier, lineno) for lineno in barriers):
                break
            if any(source.covers(earlier, lineno) for lineno in lines(source, forwards)):
                first = earlier
        if first:
            yield Remove(source, statement)
            yield Insert(source, first, source.code(statement.with_changes(leading_lines=())).strip(), is_after=False)


def _in_lightning(evidence: Evidence) -> Iterator[Change]:
    """Lightning clears them after `training_step`. The module's class is the one whose `__init__` ran."""
    for event in evidence.events("lightning_module")[:1]:
        if event.stack and (found := evidence.statement(event.stack[0])):
            source, statement = found
            owner = next((one for one in source.ancestry(statement) if isinstance(one, cst.ClassDef)), None)
            has_one = owner and matchers.findall(owner, matchers.FunctionDef(matchers.Name("optimizer_step")))
            if owner and not has_one:
                yield Replace(source, owner, _with_method)


def _with_method(owner: cst.ClassDef) -> cst.ClassDef:
    method = cst.parse_statement(_FOR_LIGHTNING).with_changes(leading_lines=[cst.EmptyLine(indent=False)])
    return owner.with_changes(body=owner.body.with_changes(body=[*owner.body.body, method]))
