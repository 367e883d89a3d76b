"""Computes the loss without holding all the logits at once."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.calls import Call
from line_memprof.data.findings import Logits
from line_memprof.editing.changes import Import, Insert
from line_memprof.editing.edits import Edit, EditKind, Proposal, Untried
from line_memprof.remedies._way import Evidence, Way, finding_of, needing, setting

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


KIND = EditKind("chunked_loss", group="loss", phases=("forward", "backward"), drops_values=True)
_LIGER = "liger_kernel.transformers"
_FIRST_WITH_ITS_OWN = (2, 14)  # torch's linear_cross_entropy


def ways(evidence: Evidence) -> Iterator[Way]:
    words = (
        "Ask only for the positions that you use (logits_to_keep), call the model without its head, or split the batch."
    )
    yield Way(words, finding_of(Logits, is_training=False))
    models = [call for call in evidence.calls("model") if call.options["has_gradients"]]
    models = [call for call in models if call.options.get("predicts_tokens")]
    option = "enable_liger_kernel" if evidence.calls("llama_factory_model") else "use_liger_kernel"
    trainers = evidence.calls("llama_factory_model") or evidence.calls("training_arguments")
    if not trainers:
        words = (
            "Compute the head and the loss in chunks of tokens, each under checkpoint(), or use a fused linear "
            "cross-entropy."
        )
        yield Way(words, finding_of(Logits), functools.partial(_with_torchs_own, evidence))
        yield Way(
            cures=finding_of(Logits), propose=needing("liger-kernel", KIND, functools.partial(_with_liger, models))
        )
    elif any(call.options.get(option) for call in trainers):
        yield Way("Lower the batch size per device.", finding_of(Logits))
    else:
        propose = needing("liger-kernel", KIND, functools.partial(_switched_on, trainers if models else [], option))
        yield Way(
            f"Set {option}=True for a chunked loss, or lower the batch size per device.", finding_of(Logits), propose
        )


def _kind_of_liger(editor: Editor) -> EditKind:
    """A trial cannot tell whether None, in place of the logits, is only passed on or saved."""
    is_asked = any(source.uses_attribute(source.module, "logits") for source in editor.options.sources)
    return KIND.with_effect("the model returns no logits in training, and your code reads some") if is_asked else KIND


def _switched_on(trainers: list[Call], option: str, editor: Editor) -> Iterator[Proposal]:
    yield from setting(_kind_of_liger(editor), trainers, **{option: True})(editor)


def _with_liger(models: list[Call], editor: Editor) -> Iterator[Proposal]:
    for model in models:
        if found := editor.assignment(model):
            source, statement, variable = found
            code = f"{_LIGER}.apply_liger_kernel_to_{model.options['model_type']}(model={variable})"
            yield Edit(
                _kind_of_liger(editor), (Insert(source, statement, code), Import(source, _LIGER)), "Liger's fused loss"
            )


def _with_torchs_own(evidence: Evidence, editor: Editor) -> Iterator[Proposal]:
    """Only for a head that is a plain nn.Linear, since its own `forward` is no longer called."""
    modules = evidence.document.get("modules", [])
    for source in editor.options.sources:
        for loss in source.calls_of("cross_entropy"):
            head, changes = editor.patterns.fused_with_its_head(source, loss) or ("", [])
            if {module["type"] for module in modules if module["name"].rpartition(".")[2] == head} != {"Linear"}:
                continue
            if evidence.torch_version >= _FIRST_WITH_ITS_OWN:
                yield Edit(KIND, (*changes, Import(source, "torch")))
            else:
                yield Untried(KIND, "linear_cross_entropy", "it needs `pip install 'torch>=2.14'`")
