"""Splits each batch into parts whose gradients are summed, where the framework has an option for that."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.calls import Call
from line_memprof.data.findings import LargestTensors
from line_memprof.editing.edits import EditKind, Harm, Proposal, in_strengths
from line_memprof.remedies._way import Evidence, Way, any_of, divisions_of, finding_of

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


_EFFECT = "batch statistics, dropout and the count of batches change"
KIND = EditKind("smaller_batch", Harm.SMALLER_BATCH, _EFFECT, "batch", ("forward", "backward"))

Option = tuple[list[Call], str]  # the calls that have it, and its name


def ways(evidence: Evidence) -> Iterator[Way]:
    words = "Lower the batch size and accumulate gradients, or shrink their largest dimension."
    in_training = any_of(*(finding_of(LargestTensors, phase=phase) for phase in ("forward", "backward", "optimizer")))
    yield Way(words, in_training, options=("per_device_train_batch_size",))
    loaders = [call for call in evidence.calls("loader") if call.is_direct and call.options["batch_size"]]
    loaders = [call for call in loaders if call.options["batch_size"] == loaders[0].options["batch_size"]]
    if trainers := evidence.calls("training_arguments")[:1]:
        size, parts = (trainers, "per_device_train_batch_size"), (trainers, "gradient_accumulation_steps")
    elif trainers := evidence.calls("lightning_trainer")[:1]:
        size, parts = (loaders, "batch_size"), (trainers, "accumulate_grad_batches")
    elif evidence.calls("accumulation"):
        size, parts = (loaders, "batch_size"), (evidence.calls("accelerator")[:1], "gradient_accumulation_steps")
    else:
        return
    if size[0] and parts[0]:
        yield Way(propose=functools.partial(_propose, size, parts))


def _propose(size: Option, parts: Option, editor: Editor) -> Iterator[Proposal]:
    rows, summed = (calls[0].options[name] for calls, name in (size, parts))
    forms = [
        (
            strength,
            editor.set_options(KIND, (size[0], {size[1]: rows // factor}), (parts[0], {parts[1]: summed * factor})),
        )
        for strength, factor in divisions_of(rows)
    ]
    if forms:  # the mildest first, since a trial's time grows with the number of parts
        yield in_strengths(forms, first=0)
