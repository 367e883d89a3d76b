"""Lets gradients share DDP's buckets."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.blocks import Origin
from line_memprof.data.calls import Call
from line_memprof.data.findings import KnownBlock
from line_memprof.editing.changes import Import, SetKeyword
from line_memprof.editing.edits import Edit, EditKind, Proposal, Untried
from line_memprof.remedies._way import Evidence, Way, finding_of, setting

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


KIND = EditKind("gradient_as_bucket_view")
_HANDLERS = "[accelerate.DistributedDataParallelKwargs(gradient_as_bucket_view=True)]"


def ways(evidence: Evidence) -> Iterator[Way]:
    copying = [call for call in evidence.calls("ddp") if not call.options["gradient_as_bucket_view"]]
    trainers = [call for call in evidence.calls("lightning_trainer") if call.options["strategy"] == "DDPStrategy"]
    cures = finding_of(KnownBlock, origin=Origin.BUCKETS)
    if copying and trainers:
        words = "Give the Trainer strategy=DDPStrategy(gradient_as_bucket_view=True), so that .grad shares them."
        yield Way(words, cures, functools.partial(_in_lightning, trainers[0]))
    elif (
        copying
        and not copying[0].is_direct
        and (accelerators := [call for call in evidence.calls("accelerator") if call.is_direct])
    ):
        yield Way(
            f"Give the Accelerator kwargs_handlers={_HANDLERS}.", cures, functools.partial(_in_accelerate, accelerators)
        )
    elif copying or not evidence.calls("ddp"):
        words = "Give DistributedDataParallel gradient_as_bucket_view=True, so that .grad shares them."
        yield Way(words, cures, setting(KIND, copying, gradient_as_bucket_view=True))


def _in_lightning(trainer: Call, editor: Editor) -> Iterator[Proposal]:
    module = f"{trainer.options['package']}.strategies"
    code = f"{module}.DDPStrategy(gradient_as_bucket_view=True)"
    for source, call in editor.written([trainer]):
        strategy = source.argument(call, "strategy")
        if constructor := source.as_call(strategy):
            yield Edit(KIND, (SetKeyword(source, constructor, "gradient_as_bucket_view", "True"),))
            return
        if strategy is None or source.code(strategy)[1:-1] in ("ddp", "auto"):
            yield Edit(KIND, (SetKeyword(source, call, "strategy", code), Import(source, module)))
            return
    yield Untried(KIND, f"strategy={code}", "the Trainer's strategy is not written where it is made")


def _in_accelerate(accelerators: list[Call], editor: Editor) -> Iterator[Proposal]:
    for source, call in editor.written(accelerators):
        if source.argument(call, "kwargs_handlers"):
            yield Untried(KIND, "gradient_as_bucket_view=True", "the Accelerator has kwargs_handlers of its own")
        else:
            yield Edit(KIND, (SetKeyword(source, call, "kwargs_handlers", _HANDLERS), Import(source, "accelerate")))
