"""Holds the weights in fewer bits, fewer copies or fewer places."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.calls import Call
from line_memprof.data.findings import Weights
from line_memprof.editing.changes import Change, Import, SetKeyword
from line_memprof.editing.edits import Edit, EditKind, Harm, Proposal, Untried, in_strengths
from line_memprof.remedies._way import Evidence, Way, finding_of, needing

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


_HALVED = EditKind("load_in_half", Harm.LOWER_PRECISION, "the weights are rounded to 16 bits")
_QUANTIZED = EditKind("quantize", Harm.APPROXIMATION, "the frozen weights are rounded to 8 or 4 bits")
_BITS = {8: 2 / 3, 4: 1}  # with the strength of each


def ways(evidence: Evidence) -> Iterator[Way]:
    dtype = ("dtype", "torch_dtype")
    # Updates to weights that are trained would be lost in the rounding.
    models = [call for call in evidence.calls("model") if call.options["is_librarys"]]
    frozen = [call for call in models if call.options.get("is_mostly_frozen") or not evidence.calls("step", "backward")]
    wide = [call for call in frozen if call.options.get("dtype") == "float32"]
    yield Way(propose=functools.partial(_in_half, evidence, wide))
    whole = [call for call in frozen if call.options.get("is_quantized") is False]
    yield Way(propose=needing("bitsandbytes", _QUANTIZED, functools.partial(_quantized, evidence, whole)))
    words = "Convert the model first and then move it, or load it with dtype= set."
    yield Way(words, finding_of(Weights, what=Weights.What.NARROWED_LATER))
    words = "Keep the copy on the host or in half precision, or do without it."
    yield Way(words, finding_of(Weights, what=Weights.What.COPIED))
    words = "Keep on the GPU only the one in use, share weights that are the same, or hold them in fewer bits."
    yield Way(words, lambda finding: isinstance(finding, Weights) and bool(finding.models))
    words = "Load them in bfloat16 (dtype=torch.bfloat16, or convert before moving), which halves them."
    yield Way(words, finding_of(Weights, dtype="float32", is_training=False), options=dtype)
    words = "Hold the frozen ones in bfloat16 and train fewer (LoRA), or shard them over several GPUs (FSDP)."
    yield Way(words, finding_of(Weights, dtype="float32"), options=dtype)
    words = "Train fewer of them (LoRA) and quantize the rest to 4 bits, or shard them over several GPUs (FSDP)."
    yield Way(words, finding_of(Weights, is_training=True))
    words = 'Quantize them to 8 or 4 bits, or spread them over GPUs and the host (device_map="auto", or CPU offload).'
    yield Way(words, finding_of(Weights))


def _half_of(evidence: Evidence) -> str:
    return "bfloat16" if evidence.has_bfloat16 else "float16"


def _in_half(evidence: Evidence, models: list[Call], editor: Editor) -> Iterator[Proposal]:
    if not models:
        return
    half = _half_of(evidence)
    if configs := evidence.calls("trl_model"):
        yield editor.set_options(_HALVED, (configs, {"dtype": half}))
        return
    places: list[list[Change]] = []
    is_diffusers = any("model_type" not in model.options for model in models)
    for source, call in dict.fromkeys(filter(None, map(editor.loading_call, models))):
        name = "torch_dtype" if is_diffusers or source.argument(call, "torch_dtype") else "dtype"
        outside = editor.options.behind(given, "float32", half) if (given := source.argument(call, name)) else []
        code = f"torch.{half}" if source.imports("torch") else f'"{half}"'
        places.append([*outside, SetKeyword(source, call, name, code)])
    # TRL loads a model that is given by its name.
    loaders = [call for call in evidence.calls("training_arguments") if "model_init_kwargs" in call.options["accepts"]]
    places = places or [editor.places(call, "model_init_kwargs", {"dtype": half}) for call in loaders]

    def took_effect(calls: list[Call]) -> bool:
        return any(call.what == "model" and call.options["dtype"] == half for call in calls)

    if places:
        yield editor.in_turn(_HALVED, f"dtype={half}", places, took_effect)
    else:
        yield Untried(_HALVED, f"dtype={half}", "the model is not made by a from_pretrained or from_config of yours")


def _quantized(evidence: Evidence, models: list[Call], editor: Editor) -> Iterator[Proposal]:
    def form(bits: int) -> Proposal:
        if configs := evidence.calls("trl_model"):
            return editor.set_options(_QUANTIZED, (configs, {f"load_in_{bits}bit": True}))
        if configs := evidence.calls("llama_factory_model"):
            return editor.set_options(_QUANTIZED, (configs, {"quantization_bit": bits}))
        options = f"load_in_{bits}bit=True"
        options += f', bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype="{_half_of(evidence)}"' * (bits == 4)
        changes: list[Change] = []
        for source, call in filter(None, map(editor.loading_call, models)):
            if source.called_name(call) == "from_pretrained":
                code = f"transformers.BitsAndBytesConfig({options})"
                changes += SetKeyword(source, call, "quantization_config", code), Import(source, "transformers")
        if changes:
            return Edit(_QUANTIZED, tuple(changes), f"load_in_{bits}bit")
        return Untried(_QUANTIZED, f"load_in_{bits}bit", "the model is not loaded by a from_pretrained of yours")

    if models:
        yield in_strengths([(strength, form(bits)) for bits, strength in _BITS.items()])
