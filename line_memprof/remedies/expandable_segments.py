"""Lets the allocator grow its segments, so that its cache is not split up."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.findings import Fragmentation, Reserve
from line_memprof.editing.changes import Prologue, SetVariable, as_code
from line_memprof.editing.edits import Edit, EditKind, Proposal
from line_memprof.remedies._way import Evidence, Way, any_of, finding_of

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


KIND = EditKind("expandable_segments", is_for_reserve=True)
VARIABLE, SETTING = "PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"


def with_setting(settings: str | None, added: str = SETTING) -> str:
    """torch reads only one of its two variables, so the value has to repeat the user's other settings."""
    return ",".join(filter(None, (settings, added)))


def ways(evidence: Evidence) -> Iterator[Way]:
    settings = evidence.option("allocator")
    if SETTING in (settings or "").replace(" ", ""):
        return
    words = f"set {VARIABLE}={with_setting(settings)}."
    unpinned = any_of(finding_of(Fragmentation, pinned_by=None), finding_of(Reserve, where=Reserve.Where.OUTGROWN))
    yield Way(f"To let the allocator reuse it, {words}", unpinned, functools.partial(_propose, with_setting(settings)))
    yield Way(f"Allocate long-lived tensors before large temporary ones, or {words}", finding_of(Fragmentation))


def _propose(settings: str, editor: Editor) -> Iterator[Proposal]:
    if source := editor.source(editor.main_file):
        yield Edit(KIND, (Prologue(source, f'import os\nos.environ["{VARIABLE}"] = {as_code(settings)}'),))
    else:
        yield Edit(KIND, (SetVariable(VARIABLE, settings),))
