"""Keeps Trainer from joining all its evaluated logits on the GPU."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.blocks import Origin
from line_memprof.data.calls import Call
from line_memprof.data.findings import KnownBlock
from line_memprof.editing.changes import SetKeyword
from line_memprof.editing.edits import Edit, EditKind, Proposal
from line_memprof.remedies._way import Evidence, Way, finding_of, setting

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


KIND = EditKind("eval_accumulation_steps", phases=("inference",))
_SHRINKING = EditKind("shrink_logits", phases=("inference",))
_SHRINK = "Trainer a preprocess_logits_for_metrics that shrinks them."


def ways(evidence: Evidence) -> Iterator[Way]:
    cures, trainers = finding_of(KnownBlock, origin=Origin.EVALUATION_OUTPUTS), evidence.calls("training_arguments")
    joining = [call for call in trainers if call.options["eval_accumulation_steps"] != 1]
    if joining or not trainers:
        propose = setting(KIND, joining if evidence.calls("inference") else [], eval_accumulation_steps=1)
        yield Way(f"Set eval_accumulation_steps=1, or give {_SHRINK}", cures, propose)
    yield Way(f"Give {_SHRINK}", cures, functools.partial(_with_argmax_first, evidence.calls("trainer")))


def _with_argmax_first(trainers: list[Call], editor: Editor) -> Iterator[Proposal]:
    for trainer in (call for call in trainers if call.options["metrics"]):
        file, lineno = trainer.options["metrics"]
        source = editor.source(file)
        if source and (in_metrics := editor.patterns.without_argmax(source, lineno)):
            for call in editor.written([trainer]):
                earlier = SetKeyword(*call, "preprocess_logits_for_metrics", "lambda logits, labels: logits.argmax(-1)")
                yield Edit(_SHRINKING, (in_metrics, earlier))
