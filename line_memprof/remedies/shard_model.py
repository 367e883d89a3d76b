"""Shards weights, gradients and the optimizer's state over a job's ranks, by its framework's own switch."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.calls import Call
from line_memprof.editing.changes import Import, SetKeyword
from line_memprof.editing.edits import Edit, EditKind, Harm, Proposal, in_strengths
from line_memprof.remedies._way import Evidence, Way

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


KIND = EditKind(
    "fsdp",
    Harm.SLIGHT,
    "checkpoints are saved in another way, and each rank sees only its share of the weights",
    reshapes_weights=True,
)
_ZERO = dataclasses.replace(KIND, name="zero")
_FOR_ACCELERATE = {"fsdp_version": 2, "fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP"}
_WRAPPING = "torch.distributed.fsdp.wrap"
_STAGES = {2: 0.7, 3: 1}  # with the strength of each


def ways(evidence: Evidence) -> Iterator[Way]:
    if "run" in evidence.document and evidence.document["run"]["world_size"] > 1:
        yield Way(propose=functools.partial(_propose, evidence))


def _propose(evidence: Evidence, editor: Editor) -> Iterator[Proposal]:
    accelerators = evidence.calls("accelerator")
    if stages := [call.options["zero_stage"] for call in accelerators if call.options["zero_stage"] is not None]:
        if forms := [
            (strength, _at_stage(stages[0], stage, editor)) for stage, strength in _STAGES.items() if stage > stages[0]
        ]:
            yield in_strengths(forms, first=0)
    elif not evidence.calls("ddp"):
        return
    elif trainers := evidence.calls("lightning_trainer"):
        yield _in_lightning(trainers[0], editor)
    elif places := editor.options.of_launcher("distributed_type", "FSDP", "--use_fsdp"):
        flags = [word for name, value in _FOR_ACCELERATE.items() for word in (f"--{name}", str(value))]
        wrapping = editor.options.of_launcher("fsdp_config", _FOR_ACCELERATE, *flags)
        yield editor.in_turn(KIND, "FSDP", [places, wrapping], _has_no_ddp)
    elif trainers := evidence.calls("training_arguments"):
        yield editor.in_turn(KIND, "fsdp=True", [editor.places(trainers[0], "fsdp", True)], _has_no_ddp)


def _in_lightning(trainer: Call, editor: Editor) -> Proposal:
    """The plain name makes one unit of the whole model, which is then gathered all at once. Source can do better."""
    for source, call in editor.written([trainer]):
        strategies = f"{trainer.options['package']}.strategies"
        policy = f"functools.partial({_WRAPPING}.size_based_auto_wrap_policy, min_num_params=10**7)"
        strategy = SetKeyword(source, call, "strategy", f"{strategies}.FSDPStrategy(auto_wrap_policy={policy})")
        imports = (Import(source, module) for module in ("functools", strategies, _WRAPPING))
        return Edit(KIND, (strategy, *imports), "FSDPStrategy", _has_no_ddp)
    return editor.in_turn(KIND, 'strategy="fsdp"', [editor.places(trainer, "strategy", "fsdp")], _has_no_ddp)


def _has_no_ddp(calls: list[Call]) -> bool:
    return not any(call.what == "ddp" for call in calls)


def _at_stage(now: int, stage: int, editor: Editor) -> Proposal:
    places = editor.options.wherever(["zero_stage", "stage"], now, stage)
    return editor.in_turn(
        _ZERO,
        f"ZeRO stage {stage}",
        [places],
        lambda calls: any(call.options.get("zero_stage") == stage for call in calls),
    )
