"""Reads the options that are in force in a library's model, and the switches that it has."""

from __future__ import annotations

import inspect
import itertools
import sys
import traceback
from collections import Counter
from typing import Any

from line_memprof import internals, origins
from line_memprof.sources.live.call_sites import running_library_frame
from line_memprof.sources.live.calls import Options
from line_memprof.tracing._tracer import first_argument

_SWITCHES = (
    "activation_checkpointing_enable",
    "gradient_checkpointing_enable",
    "enable_gradient_checkpointing",
    "set_grad_checkpointing",
)
_FLAGS = ("gradient_checkpointing", "grad_checkpointing")  # that those switches set
_SPLITTING = {"enable_slicing": "use_slicing", "enable_tiling": "use_tiling"}  # each switch, and its flag


def switch_of(module: Any) -> str | None:
    return next((name for name in _SWITCHES if hasattr(type(module), name)), None)


def outermost_with_switch(module: Any) -> list[Any]:
    if switch_of(module):
        return [module]
    return [
        model for child in sys.modules["torch"].nn.Module.children(module) for model in outermost_with_switch(child)
    ]


def of_caller() -> Options:
    """About the library's objects through which the user's line reached a model: diffusers' pipeline, or its VAE."""
    frames = (frame for frame, _ in traceback.walk_stack(running_library_frame()))
    inside = itertools.takewhile(lambda frame: origins.is_library(frame.f_code.co_filename), frames)
    owners = [(first_argument(frame), frame.f_code.co_name) for frame in inside]
    pipelines = [(owner, name) for owner, name in owners if hasattr(type(owner), "enable_model_cpu_offload")]
    # A decorator's wrapper is given the pipeline too, but is none of its methods.
    pipeline, method = next(
        ((owner, name) for owner, name in pipelines[::-1] if hasattr(type(owner), name)), (None, "")
    )
    options: Options = {} if pipeline is None else {"pipelines_method": method}
    for owner, _ in owners:
        names = [
            name for name, flag in _SPLITTING.items() if hasattr(type(owner), name) and vars(owner).get(flag) is False
        ]
        if names:
            parts = {} if pipeline is None else vars(pipeline)
            part = next((name for name, value in parts.items() if value is owner), None)
            return options | {"owner": type(owner).__name__, "switches": names, "part_of_pipeline": part}
    return options


def options_of(model: Any) -> Options:
    base = sys.modules["torch"].nn.Module
    switch = switch_of(model)
    method = inspect.unwrap(getattr(type(model), str(switch)))
    code, members = getattr(method, "__code__", None), list(base.modules(model))
    options = {
        "switch": switch,
        "is_librarys": code is None or origins.is_installed(code.co_filename),
        "training": vars(model).get("training"),
        "is_checkpointed": any(vars(member).get(flag) is True for member in members for flag in _FLAGS),
        **_of_weights(members),
    }
    if getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", None) in type(model).__mro__:
        layer = getattr(sys.modules.get("transformers.modeling_layers"), "GradientCheckpointingLayer", ())
        can_skip_layers = code is not None and "every_n_layers" in code.co_varnames
        options |= {
            "model_type": model.config.model_type,
            "may_use_sdpa": model.config._attn_implementation == "eager" and bool(model._supports_sdpa),
            "returns_maps": bool(getattr(model.config, "output_attentions", False)),
            "predicts_tokens": "GenerationMixin" in (kind.__name__ for kind in type(model).__mro__)
            and not model.config.is_encoder_decoder,
            "is_quantized": bool(vars(model).get("is_quantized")),
            "layers_to_choose_from": sum(isinstance(member, layer) for member in members) * can_skip_layers,
        }
    return options


def _of_weights(members: list[Any]) -> Options:
    frozen, trained = Counter[str](), Counter[str]()
    for member in members:
        for weight in vars(member).get(internals.MODULES_PARAMETERS, {}).values():
            if weight is not None:
                (trained if weight.requires_grad else frozen)[str(weight.dtype).removeprefix("torch.")] += (
                    weight.numel()
                )
    commonest = (frozen + trained).most_common(1)
    return {"dtype": commonest[0][0] if commonest else None, "is_mostly_frozen": frozen.total() > trained.total()}
