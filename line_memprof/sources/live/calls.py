"""Notes where the program makes the calls that tracing/known_code.py lists, and the options that each one set."""

from __future__ import annotations

import dis
import functools
import inspect
import os
import sys
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any

from line_memprof.data.calls import Call
from line_memprof.engines import vllm
from line_memprof.sources.live.call_sites import Callers, SiteFinder, running_library_frame

Options = dict[str, Any]

_MOST_LOOKS = 256  # for each kind of call. A loop makes the same ones again, and each look walks the stack
# For each class of a library's options, those that remedies look at or set.
_FIELDS = {
    "training_arguments": (
        "per_device_train_batch_size per_device_eval_batch_size gradient_accumulation_steps eval_accumulation_steps "
        "activation_checkpointing activation_checkpointing_kwargs gradient_checkpointing gradient_checkpointing_kwargs "
        "optim bf16 fp16 use_liger_kernel max_length "
        "vllm_enable_sleep_mode vllm_gpu_memory_utilization vllm_max_model_length"
    ),
    "trl_model": "dtype load_in_4bit load_in_8bit attn_implementation",
    "llama_factory_model": "disable_gradient_checkpointing enable_liger_kernel quantization_bit flash_attn",
    "llama_factory_data": "cutoff_len",
    "serving_engine": " ".join(vllm.OPTIONS),
    "loader": "batch_size",
    "ddp": "gradient_as_bucket_view",
}


class CallLog:
    """It holds none of the program's objects."""

    def __init__(self) -> None:
        self.sites = SiteFinder()
        self._calls: dict[tuple[str, Callers, object], Call] = {}
        self._looks: Counter[str] = Counter()

    @property
    def calls(self) -> list[Call]:
        """In the order in which each first happened."""
        distinct = {(what, callers, repr(call.options)): call for (what, callers, _), call in list(self._calls.items())}
        return list(distinct.values())

    def note(self, what: str, callers: Callers, options: Options) -> None:
        self.note_latest(what, callers, repr(options), options)

    def note_latest(self, what: str, callers: Callers, subject: object, options: Options) -> None:
        """It takes the place of what was noted before about the same subject."""
        self._calls[what, callers, subject] = Call(what, *callers, options)

    def saw_call(self, call: tuple[str, object]) -> None:
        """As a known function ends. The object is its `self`, if it has one."""
        what, owner = call
        self._looks[what] += 1
        if self._looks[what] <= _MOST_LOOKS and _is_returning(frame := running_library_frame()):
            self.note(what, self.sites.callers_of(frame, owner), _READERS[what](owner) if what in _READERS else {})

    def saw_attention(self, need_weights: object) -> None:
        """As nn.MultiheadAttention's function begins, since memory may run out in it."""
        self._looks["attention"] += 1
        if self._looks["attention"] <= _MOST_LOOKS and need_weights is True:
            self.note("attention_with_weights", self.sites.callers_of(running_library_frame()), {})

    def saw_step(self, optimizer: Any) -> None:
        """An optimizer may be older than the profiler, so its options are read here too."""
        self._looks["step"] += 1
        if self._looks["step"] > _MOST_LOOKS:  # a job may have an optimizer for each of its weights
            return
        weights = [weight for group in vars(optimizer).get("param_groups", ()) for weight in group["params"]]
        counts = {"weights": len(weights), "with_gradients": sum(weight.grad is not None for weight in weights)}
        self.note("step", self.sites.callers_of(running_library_frame()), _of_optimizer(optimizer) | counts)


def _is_returning(frame: FrameType) -> bool:
    """Else an exception is leaving it, and its object may be half built."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN_")


def _plain(value: Any) -> Any:
    if type(value) is dict:
        return {str(name): _plain(part) for name, part in value.items()}
    value = getattr(value, "value", value)  # of an enumeration
    return value if isinstance(value, bool | int | float | str | None) else None


def _accepted_by(owner: object) -> Options:
    """The names of all its options, which show where in a config file they are set."""
    return {"accepts": " ".join(inspect.signature(type(owner).__init__).parameters)}


def _of_fields(names: str, owner: object) -> Options:
    return {name: _plain(getattr(owner, name, None)) for name in names.split()} | _accepted_by(owner)


def _of_optimizer(optimizer: Any) -> Options:
    kind, defaults = type(optimizer), vars(optimizer).get("defaults", {})
    accepted = inspect.signature(kind.__init__).parameters
    options = {name: _plain(defaults.get(name)) for name in ("fused", "foreach") if name in accepted}
    # Each of these, when it is set, adds a tensor of the weights' size to the state.
    extras = [name for name in ("beta1", "momentum", "amsgrad", "centered") if _plain(defaults.get(name))]
    groups = [defaults, *vars(optimizer).get("param_groups", ())]
    options["decays_gradients"] = any(
        _plain(group.get("weight_decay")) and not group.get("decoupled_weight_decay") for group in groups
    )
    return {"class": f"{kind.__module__}.{kind.__name__}", **options, "extra_state": extras} | _accepted_by(optimizer)


def _of_lightning_trainer(trainer: Any) -> Options:
    base = next(kind for kind in type(trainer).__mro__ if kind.__module__.endswith(".trainer.trainer"))
    return {
        "package": base.__module__.removesuffix(".trainer.trainer"),
        "precision": str(trainer.precision),
        "accumulate_grad_batches": _plain(trainer.accumulate_grad_batches),
        "strategy": type(trainer.strategy).__name__,
        **_accepted_by(trainer),
    }


def _of_accelerator(accelerator: Any) -> Options:
    zero = getattr(accelerator.state, "deepspeed_plugin", None)
    options = {"mixed_precision": accelerator.mixed_precision, "distributed_type": accelerator.distributed_type}
    options["gradient_accumulation_steps"] = accelerator.gradient_accumulation_steps
    options["zero_stage"] = getattr(zero, "zero_stage", None)
    return {name: _plain(value) for name, value in options.items()} | _accepted_by(accelerator)


def _of_trainer(trainer: Any) -> Options:
    code = getattr(trainer.compute_metrics, "__code__", None)
    is_given_logits = code is not None and trainer.preprocess_logits_for_metrics is None
    return {"metrics": [os.path.realpath(code.co_filename), code.co_firstlineno] if code and is_given_logits else None}


def process_options(_: object = None) -> Options:
    """Those that belong to no object."""
    cudnn = sys.modules.get("torch.backends.cudnn")
    # torch reads only one of these variables, and the first wins.
    allocator = os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF")
    return {"cudnn.benchmark": _plain(getattr(cudnn, "benchmark", None)), "allocator": allocator}


_READERS: dict[str, Callable[[Any], Options]] = {
    "optimizer": _of_optimizer,
    **{what: functools.partial(_of_fields, names) for what, names in _FIELDS.items()},
    "accelerator": _of_accelerator,
    "trainer": _of_trainer,
    "lightning_trainer": _of_lightning_trainer,
    "backend_flag": process_options,
}
