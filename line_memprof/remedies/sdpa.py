"""Replaces eager attention by a fused kernel, which stores no scores."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.calls import Call
from line_memprof.data.findings import AttentionScores
from line_memprof.editing.changes import SetKeyword
from line_memprof.editing.edits import EditKind, Proposal, Untried
from line_memprof.remedies._way import Evidence, Way, finding_of

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


KIND = EditKind("sdpa", drops_values=True)


def ways(evidence: Evidence) -> Iterator[Way]:
    words = "nn.MultiheadAttention returns them by default. Pass need_weights=False, and it never stores them."
    yield Way(words, finding_of(AttentionScores, returns_weights=True))
    words = "Use F.scaled_dot_product_attention (SDPA), with inputs that its fused kernels accept."
    yield Way(words, finding_of(AttentionScores, in_library=False))
    models = [call for call in evidence.calls("model") if "may_use_sdpa" in call.options]
    eager = [call for call in models if call.options["may_use_sdpa"]]
    if eager or not models:  # a layer may be run with no model around it
        cures = finding_of(AttentionScores, in_transformers=True)
        words = 'Load the model with attn_implementation="sdpa", and do not ask for output_attentions.'
        options = "attn_implementation", "_attn_implementation", "output_attentions"
        yield Way(words, cures, functools.partial(_propose, evidence, eager), options)
    words = (
        "They grow with the square of the length: cut the input shorter or into chunks, or set the model's option for "
        "chunked or fused attention."
    )
    yield Way(words, finding_of(AttentionScores))


def _propose(evidence: Evidence, models: list[Call], editor: Editor) -> Iterator[Proposal]:
    option = 'attn_implementation="sdpa"'
    if models and _asks_for_maps(models, evidence.calls("forward", "inference"), editor):
        yield Untried(KIND, option, "the job asks for attention maps, and SDPA returns none")
    elif models and (factories := evidence.calls("llama_factory_model")):
        yield editor.set_options(KIND, (factories, {"flash_attn": "sdpa"}))
    elif models:
        name, loads = "attn_implementation", list(filter(None, map(editor.loading_call, models)))
        given = filter(None, (source.argument(call, name) for source, call in loads))
        places = [change for value in given for change in editor.options.behind(value, "eager", "sdpa")]
        places += editor.options.wherever([name, f"_{name}"], "eager", "sdpa")
        places += [SetKeyword(*call, name, '"sdpa"') for call in loads]
        yield editor.in_turn(KIND, option, [list(dict.fromkeys(places))], _none_is_eager)


def _none_is_eager(calls: list[Call]) -> bool:
    return not any(call.options.get("may_use_sdpa") for call in calls)


def _asks_for_maps(models: list[Call], passes: list[Call], editor: Editor) -> bool:
    files = dict.fromkeys(site.file for call in (*models, *passes) for site in call.stack)
    sources = filter(None, map(editor.source, files))
    given = (source.code(value) for source in sources for value in source.values_given(["output_attentions"]))
    return any(model.options["returns_maps"] for model in models) or any(text != "False" for text in given)
