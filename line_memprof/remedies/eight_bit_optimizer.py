"""Keeps Adam's two moments in 8 bits, with bitsandbytes."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.calls import Call
from line_memprof.editing.changes import Change, Import, Replace, SetKeyword
from line_memprof.editing.edits import Edit, EditKind, Harm, Proposal, Untried
from line_memprof.remedies._way import Evidence, Way, needing, setting

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


KIND = EditKind("8bit_optimizer", Harm.OTHER_OPTIMIZER, "the optimizer's state is rounded to 8 bits", "optimizer")
_CLASSES = {"torch.optim.adam.Adam": "Adam8bit", "torch.optim.adamw.AdamW": "AdamW8bit"}
_LEAST_SHARE = 0.01


def ways(evidence: Evidence) -> Iterator[Way]:
    if adams := [call for call in evidence.calls("optimizer") if call.options["class"] in _CLASSES]:
        yield Way(propose=needing("bitsandbytes", KIND, functools.partial(_propose, evidence, adams)))


def _propose(evidence: Evidence, adams: list[Call], editor: Editor) -> Iterator[Proposal]:
    if evidence.device.get("at_peak_kinds", {}).get("optimizer", 0) < _LEAST_SHARE * (evidence.device["peak"] or 0):
        return
    if any(_CLASSES[adam.options["class"]] == "Adam8bit" and adam.options["decays_gradients"] for adam in adams):
        yield Untried(KIND, "an 8-bit optimizer", "bitsandbytes would apply Adam's weight decay as AdamW does")
        return
    changes: list[Change] = []
    for adam in adams:
        for source, call in editor.written([adam]):
            changes.append(Replace(source, call.func, f"bitsandbytes.optim.{_CLASSES[adam.options['class']]}"))
            changes += [SetKeyword(source, call, name, None) for name in ("fused", "foreach")]
            changes.append(Import(source, "bitsandbytes"))
    # Hydra and LightningCLI name the class in a config file.
    for name in dict.fromkeys(adam.options["class"] for adam in adams if not adam.is_direct):
        now, wanted = f"torch.optim.{name.rpartition('.')[2]}", f"bitsandbytes.optim.{_CLASSES[name]}"
        changes += editor.options.wherever(["_target_", "class_path"], now, wanted)
    if changes:
        yield Edit(KIND, tuple(changes))
    else:
        yield from setting(KIND, evidence.calls("training_arguments"), optim="adamw_bnb_8bit")(editor)
