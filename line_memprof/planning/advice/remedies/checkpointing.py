"""Computes activations again in the backward pass, by the library's switch or around the user's own blocks."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator

import libcst as cst

from line_memprof.planning.advice.edit import Edit, Evidence, Kind, Price, Proposal, Untried
from line_memprof.planning.advice.rewriting import (
    Change,
    Import,
    Insert,
    Replace,
    with_keyword,
)
from line_memprof.planning.advice.source import assignment_in
from line_memprof.planning.events import Event, Site

KIND = Kind("checkpointing", "about a third more compute", Price.MORE_COMPUTE, group="checkpointing")
_TWICE = dataclasses.replace(
    KIND, cost=f"{KIND.cost}; batch norm's running statistics move twice a step", is_exact=False
)
_MODULE = "torch.utils.checkpoint"


def propose(evidence: Evidence) -> Iterator[Proposal]:
    models = [one for one in evidence.events("model") if one.facts["trains"]]
    if not evidence.events("trained") and not evidence.events("backward"):
        return
    if not models:
        yield from _around_blocks(evidence)
    elif not (models := [one for one in models if not one.facts["is_checkpointed"]]):
        return
    elif trainers := evidence.events("training_arguments"):
        yield from evidence.with_options(_kind_for(models), trainers, gradient_checkpointing="True")
    elif changes := tuple(filter(None, (_switched_on(evidence, one) for one in models))):
        yield Edit(_kind_for(models), changes)
    else:
        yield Untried(
            KIND, f"model.{models[0].facts['switch']}()", "no variable of yours is given the model as it is made"
        )


def _kind_for(events: list[Event]) -> Kind:
    return _TWICE if any(one.facts["has_statistics"] for one in events) else KIND


def _switched_on(evidence: Evidence, model: Event) -> Change | None:
    for source, statement in filter(None, map(evidence.statement, model.stack)):
        if isinstance(target := assignment_in(statement), cst.Name | cst.Attribute):
            return Insert(source, statement, f"{source.code(target)}.{model.facts['switch']}()")
    return None


def _around_blocks(evidence: Evidence) -> Iterator[Proposal]:
    """The outermost repeated ones. The sites inside them run many instances too, and are covered already."""
    for what in "repeated_block", "sequence":
        events = evidence.events(what)
        sites = {one.stack[0] for one in (*events, *evidence.events("repeated_block"))}
        outermost = {one.stack[0]: one for one in events if sites.isdisjoint(one.stack[1:])}
        if what == "sequence":
            outermost = {site: one for site, one in outermost.items() if not _is_repeated(evidence, site)}
        changes: list[Change] = []
        for event in outermost.values():
            if found := evidence.call(event):
                changes += [Replace(*found, functools.partial(_checkpointed, event)), Import(found[0], _MODULE)]
        if changes:
            yield Edit(_kind_for(list(outermost.values())), tuple(changes))


def _is_repeated(evidence: Evidence, site: Site) -> bool:
    return any(one.stack[0] == site for one in evidence.events("repeated_block"))


def _checkpointed(event: Event, call: cst.Call) -> cst.Call:
    name, first = "checkpoint", [cst.Arg(call.func)]
    if length := event.facts.get("length"):  # single layers are worth it only in runs of several
        pieces = max(round(math.sqrt(length)), 2) if event.facts["is_flat"] else length
        name, first = "checkpoint_sequential", [*first, cst.Arg(cst.Integer(str(pieces)))]
    call = call.with_changes(func=cst.parse_expression(f"{_MODULE}.{name}"), args=[*first, *call.args])
    return with_keyword(call, "use_reentrant", "False")
