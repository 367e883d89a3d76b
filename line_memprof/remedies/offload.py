"""Keeps each model of a diffusers pipeline on the host, except while it runs."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.calls import Call
from line_memprof.editing.changes import Change, Insert, Remove, Replace
from line_memprof.editing.edits import Edit, EditKind, Proposal, in_strengths
from line_memprof.remedies._way import Evidence, Way

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


KIND = EditKind("cpu_offload")
_SWITCHES = {"enable_model_cpu_offload": 0.5, "enable_sequential_cpu_offload": 1}  # a model at a time, or a layer


def ways(evidence: Evidence) -> Iterator[Way]:
    if calls := [call for call in evidence.calls("inference") if call.stack and "pipelines_method" in call.options]:
        yield Way(propose=functools.partial(_propose, calls[0], evidence.calls("pipeline_move")))


def _propose(use: Call, moves: list[Call], editor: Editor) -> Iterator[Proposal]:
    forms = [(strength, tuple(_changes(switch, use, moves, editor))) for switch, strength in _SWITCHES.items()]
    if all(changes for _, changes in forms):
        yield in_strengths([(strength, Edit(KIND, changes)) for strength, changes in forms], first=0)


def _changes(switch: str, use: Call, moves: list[Call], editor: Editor) -> Iterator[Change]:
    """It takes the place of `pipe.to("cuda")`, which would put all the models on the card at once."""
    for source, move in editor.written(moves)[:1]:
        if statement := source.line_of_its_own(move):
            variable, moved = source.assigned_variable(statement), source.receiver(move) or ""
            yield Replace(source, move, moved) if variable not in (None, moved) else Remove(source, statement)
            yield Insert(source, statement, f"{variable or moved}.{switch}()")
            return
    if found := editor.object_used(use):
        source, before, pipeline = found
        yield Insert(source, before, f"{pipeline}.{switch}()", is_after=False)
