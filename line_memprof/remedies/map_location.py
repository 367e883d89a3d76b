"""Loads a checkpoint on the host, from where its weights are copied into the model."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.findings import Idle, WrongDevice
from line_memprof.editing.changes import set_argument
from line_memprof.editing.edits import Edit, EditKind, Proposal
from line_memprof.remedies._way import Evidence, Way, any_of, finding_of

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


KIND = EditKind("map_location", drops_values=True, keeps_operators=True)
_OPTIONS = {"torch_load": "map_location", "safetensors_load": "device"}  # each is its function's second argument


def ways(evidence: Evidence) -> Iterator[Way]:
    words = 'Load it with map_location="cpu" (device="cpu" for safetensors), and del it once it is used.'
    cures = any_of(finding_of(Idle, what=Idle.What.CHECKPOINT), finding_of(WrongDevice, is_loaded=True))
    yield Way(words, cures, functools.partial(_propose, evidence))


def _propose(evidence: Evidence, editor: Editor) -> Iterator[Proposal]:
    allocating = {
        (os.path.realpath(line["file"]), line["lineno"])
        for line in evidence.document["lines"]
        if any(memory["allocated"] for memory in line["memory"].values())
    }
    for load in evidence.calls(*_OPTIONS) if evidence.calls("load_state_dict") else ():
        for source, call in editor.written([load]):
            if load.stack[0][:2] in allocating:
                yield Edit(KIND, (set_argument(source, call, 1, _OPTIONS[load.what], '"cpu"'),))
