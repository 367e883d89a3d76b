"""Frees the last step's gradients before the forward pass, and not after it."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.calls import Call
from line_memprof.data.findings import Idle
from line_memprof.editing.changes import AddMethod, Change, Insert, Remove
from line_memprof.editing.edits import Edit, EditKind, Proposal
from line_memprof.remedies._way import Evidence, Way, finding_of

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


KIND = EditKind("zero_grad")
_FOR_LIGHTNING = """def optimizer_step(self, *args, **kwargs):
    super().optimizer_step(*args, **kwargs)
    self.zero_grad()"""


def ways(evidence: Evidence) -> Iterator[Way]:
    cures = finding_of(Idle, what=Idle.What.OLD_GRADIENTS)
    forwards = [call for call in evidence.calls("forward") if call.options["has_old_gradients"]]
    if evidence.calls("lightning_trainer", "lightning_module"):  # Lightning clears them after `training_step`
        modules = evidence.calls("lightning_module")[:1] if forwards else []
        words = "Override optimizer_step, and call self.zero_grad() after Lightning's own."
        yield Way(words, cures, functools.partial(_in_lightning, modules))
    else:
        words = "Call zero_grad() right after step(), before the forward pass."
        yield Way(words, cures, functools.partial(_moved, evidence, forwards))


def _moved(evidence: Evidence, forwards: list[Call], editor: Editor) -> Iterator[Proposal]:
    """Only within one block, and past no backward pass or step, so the same gradients are summed and used."""
    changes: list[Change] = []
    for source, call in editor.written(evidence.calls("zero_grad")):
        if not (statement := source.line_of_its_own(call)):
            continue
        first = None
        for earlier in reversed(source.statements_before(statement)):
            if source.uses_attribute(earlier, "grad") or source.led_to(earlier, evidence.calls("backward", "step")):
                break
            if source.led_to(earlier, forwards):
                first = earlier
        if first:
            code = source.code(statement.with_changes(leading_lines=())).strip()
            changes += [Remove(source, statement), Insert(source, first, code, is_after=False)]
    if changes:
        yield Edit(KIND, tuple(changes))


def _in_lightning(modules: list[Call], editor: Editor) -> Iterator[Proposal]:
    """The module's class is the one whose `__init__` ran."""
    for source, statement in filter(None, (editor.statement(call.stack[0]) for call in modules if call.stack)):
        if (owner := source.class_around(statement)) and not source.defines(owner, "optimizer_step"):
            yield Edit(KIND, (AddMethod(source, owner, _FOR_LIGHTNING),))
