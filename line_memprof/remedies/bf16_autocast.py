"""Computes in bfloat16, while the weights stay in float32."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.calls import Call
from line_memprof.editing.changes import Change, Enclose, Import
from line_memprof.editing.edits import Edit, EditKind, Price, Proposal
from line_memprof.remedies._way import Evidence, Way, setting

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


KIND = EditKind("bf16_autocast", "results change: it computes in bfloat16", Price.LOWER_PRECISION, is_exact=False)
_FIRST_WITH_BFLOAT16 = [8, 0]


def ways(evidence: Evidence) -> Iterator[Way]:
    forwards = [call for call in evidence.calls("forward") if call.options["is_float32"]]
    cards = evidence.document["run"]["cards"].values() if forwards else ()
    if not forwards or any(card["capability"] < _FIRST_WITH_BFLOAT16 for card in cards):
        return
    if trainers := evidence.calls("training_arguments"):
        plain = [call for call in trainers if not (call.options["bf16"] or call.options["fp16"])]
        yield Way(propose=setting(KIND, plain, bf16="True"))
    elif trainers := evidence.calls("lightning_trainer"):
        yield Way(propose=setting(KIND, trainers, precision='"bf16-mixed"'))
    else:
        yield Way(propose=functools.partial(_around_forward_and_loss, forwards, evidence.calls("backward")))


def _around_forward_and_loss(forwards: list[Call], backwards: list[Call], editor: Editor) -> Iterator[Proposal]:
    changes: list[Change] = []
    sites = dict.fromkeys(call.stack[0] for call in backwards if call.stack)
    for source, backward in filter(None, map(editor.statement, sites)):
        before = source.statements_before(backward)
        if first := next((statement for statement in before if source.led_to(statement, forwards)), None):
            changes += [
                Enclose(source, first, before[-1], 'torch.autocast("cuda", torch.bfloat16)'),
                Import(source, "torch"),
            ]
    if changes:
        yield Edit(KIND, tuple(changes))
