"""Computes in half precision, while the weights stay in float32."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.calls import Call
from line_memprof.editing.changes import Change, Enclose, Import, Insert, Replace
from line_memprof.editing.edits import Edit, EditKind, Harm, Proposal
from line_memprof.remedies._way import Evidence, Way, own_switch, setting

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


_KINDS = {
    "bf16": EditKind("bf16_autocast", Harm.LOWER_PRECISION, "it computes in bfloat16"),
    "fp16": EditKind("fp16_autocast", Harm.LOWER_PRECISION, "it computes in float16, with a scaled loss"),
}
_SCALER = "loss_scaler"


def ways(evidence: Evidence) -> Iterator[Way]:
    forwards = [call for call in evidence.calls("forward") if call.options["is_float32"]]
    if not forwards:
        return
    half = "bf16" if evidence.has_bfloat16 else "fp16"
    kind = _KINDS[half]
    if trainers := evidence.calls("training_arguments"):
        plain = [call for call in trainers if not (call.options["bf16"] or call.options["fp16"])]
        yield Way(propose=setting(kind, plain, **{half: True}))
    elif trainers := evidence.calls("lightning_trainer"):
        yield Way(propose=setting(kind, trainers, precision={"bf16": "bf16-mixed", "fp16": "16-mixed"}[half]))
    elif accelerators := evidence.calls("accelerator"):
        plain = [call for call in accelerators if call.options["mixed_precision"] == "no"]
        yield Way(propose=setting(kind, plain, mixed_precision=half))
    else:
        yield Way(propose=functools.partial(_in_plain_loop, half, evidence, forwards))


def _in_plain_loop(half: str, evidence: Evidence, forwards: list[Call], editor: Editor) -> Iterator[Proposal]:
    if switches := own_switch(_KINDS[half], editor, "autocast"):
        yield from switches
        return
    changes: list[Change] = []
    context = f'torch.autocast("cuda", torch.{"bfloat16" if half == "bf16" else "float16"})'
    sites = dict.fromkeys(call.stack[0] for call in evidence.calls("backward") if call.stack)
    for source, backward in filter(None, map(editor.statement, sites)):
        before = source.statements_before(backward)
        if first := next((statement for statement in before if source.led_to(statement, forwards)), None):
            changes += [Enclose(source, first, before[-1], context), Import(source, "torch")]
    scaling = _with_scaled_loss(evidence, editor) if half == "fp16" else []
    if changes and scaling is not None:
        yield Edit(_KINDS[half], (*changes, *scaling))


def _with_scaled_loss(evidence: Evidence, editor: Editor) -> list[Change] | None:
    """Small gradients vanish in float16 without it. None unless one backward pass leads to one optimizer's step."""
    backwards = editor.written(evidence.calls("backward"))
    steps = list(
        dict.fromkeys(filter(None, (editor.call_at(call.stack[0]) for call in evidence.calls("step") if call.stack)))
    )
    if len(backwards) != 1 or len(steps) != 1 or backwards[0][0] is not steps[0][0]:
        return None
    (source, backward), (_, step) = backwards[0], steps[0]
    statement, optimizer = source.line_of_its_own(step), source.receiver(step)
    clips = source.calls_of("clip_grad_norm_") + source.calls_of("clip_grad_value_")
    clip = source.line_of_its_own(clips[0]) if clips else None
    # Any other reader of the gradients would see them scaled.
    if (
        not statement
        or backward.args
        or step.args
        or source.uses_attribute(source.module, "grad")
        or (clips and not clip)
    ):
        return None
    return [
        Insert(source, source.outermost_statement(step), f'{_SCALER} = torch.amp.GradScaler("cuda")', is_after=False),
        Replace(source, backward, f"{_SCALER}.scale({source.receiver(backward)}).backward()"),
        *([Insert(source, clip, f"{_SCALER}.unscale_({optimizer})", is_after=False)] if clip else []),
        Replace(source, step, f"{_SCALER}.step({optimizer})"),
        Insert(source, statement, f"{_SCALER}.update()"),
    ]
