"""Runs inference on a part of the batch at a time, by the model's own switch if it has one."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.calls import Call
from line_memprof.data.findings import Finding, InferenceBatch, LargestTensors
from line_memprof.editing.changes import Import, Insert
from line_memprof.editing.edits import Edit, EditKind, Harm, Proposal, Untried, in_strengths
from line_memprof.remedies._way import Evidence, Way, divisions_of, finding_of

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


_INFERENCE = ("inference",)
_SWITCHES = {
    "enable_slicing": EditKind("vae_slicing", phases=_INFERENCE),
    "enable_tiling": EditKind("vae_tiling", Harm.APPROXIMATION, "tiles are blended at their seams", phases=_INFERENCE),
}
_EFFECT = "any mixing of rows, or mean over a batch, then sees fewer rows"
KIND = EditKind("split_batch", Harm.SLIGHT, _EFFECT, "inference batch", _INFERENCE)
_PARTS = (2, 3, 4, 6, 8, 16, 32, 64)
_MOST_TRIED = 3


def ways(evidence: Evidence) -> Iterator[Way]:
    for call in {call.options.get("owner"): call for call in evidence.calls("inference")}.values():
        owner, switches = call.options.get("owner"), call.options.get("switches", ())
        if "enable_slicing" in switches:
            words = f"Call enable_slicing() on the {owner}, which then takes one image at a time, or enable_tiling()."
            yield Way(
                words, functools.partial(_is_inside, owner), functools.partial(_switched_on, call, "enable_slicing")
            )
        if "enable_tiling" in switches:
            words = f"Call enable_tiling() on the {owner}, if that is where they are made."
            cures = finding_of(LargestTensors, phase="inference")
            yield Way(words, cures, functools.partial(_switched_on, call, "enable_tiling"))
    words = "Split it into smaller batches: memory falls in proportion, and results stay."
    yield Way(words, finding_of(InferenceBatch), functools.partial(_in_smaller_batches, evidence))
    yield Way(
        "Shrink their largest dimension, or work through it in chunks.", finding_of(LargestTensors, phase="inference")
    )
    yield Way(
        "Make them smaller, or keep them on the host and move a part at a time.",
        finding_of(LargestTensors, phase="setup"),
    )


def _is_inside(owner: str | None, finding: Finding) -> bool:
    return isinstance(finding, InferenceBatch) and owner in finding.classes


def _switched_on(call: Call, switch: str, editor: Editor) -> Iterator[Proposal]:
    """Just before the user's line that reaches it."""
    if found := editor.object_used(call):
        source, before, variable = found
        owner = ".".join(filter(None, (variable, call.options["part_of_pipeline"])))
        yield Edit(_SWITCHES[switch], (Insert(source, before, f"{owner}.{switch}()", is_after=False),))
    else:
        yield Untried(_SWITCHES[switch], f"{switch}()", f"no variable of yours leads to the {call.options['owner']}")


def _in_smaller_batches(evidence: Evidence, editor: Editor) -> Iterator[Proposal]:
    """By the option that sets the batch's size, or else at the call of the model."""
    if not evidence.calls("inference"):
        return
    options = [(call, "per_device_eval_batch_size") for call in evidence.calls("training_arguments")]
    options = options or [(call, "batch_size") for call in evidence.calls("loader") if call.is_direct]
    for call, name in options[-_MOST_TRIED:]:
        rows = call.options[name] or 1
        sizes = [(strength, rows // parts) for strength, parts in divisions_of(rows)]
        if forms := [(strength, editor.set_options(KIND, ([call], {name: size}))) for strength, size in sizes]:
            yield in_strengths(forms, first=0)
    if not options:
        yield from _at_the_call(evidence, editor)


def _at_the_call(evidence: Evidence, editor: Editor) -> Iterator[Proposal]:
    lines_at_peak = {place["lineno"] for place in evidence.device.get("peak_stack", [])}
    calls = [call for call in evidence.calls("inference") if call.stack and "pipelines_method" not in call.options]
    sites = dict.fromkeys(call.stack[0] for call in calls if call.stack[0].lineno in lines_at_peak)
    for source, node in filter(None, map(editor.call_at, sites)):
        joins = [(1 - 1 / parts, editor.patterns.in_parts(source, node, parts)) for parts in _PARTS]
        if forms := [(strength, Edit(KIND, (join, Import(source, "torch")))) for strength, join in joins if join]:
            yield in_strengths(forms, first=0)
