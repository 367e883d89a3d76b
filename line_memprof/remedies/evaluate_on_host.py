"""Has Trainer move each evaluated batch's outputs to the host."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.data.blocks import Origin
from line_memprof.data.findings import KnownBlock
from line_memprof.editing.edits import EditKind, Price
from line_memprof.remedies._way import Evidence, Way, finding_of, setting

KIND = EditKind("eval_accumulation_steps", "a copy to the host for each evaluated batch", Price.SOME_TIME)
_SHRINK = "Trainer a preprocess_logits_for_metrics that shrinks them."


def ways(evidence: Evidence) -> Iterator[Way]:
    cures, trainers = finding_of(KnownBlock, origin=Origin.EVALUATION_OUTPUTS), evidence.calls("training_arguments")
    joining = [call for call in trainers if call.options["eval_accumulation_steps"] != 1]
    if trainers and not joining:
        yield Way(f"Give {_SHRINK}", cures)
    else:
        propose = setting(KIND, joining if evidence.calls("inference") else [], eval_accumulation_steps="1")
        yield Way(f"Set eval_accumulation_steps=1, or give {_SHRINK}", cures, propose)
