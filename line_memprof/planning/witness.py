"""Runs inside a trial of `memprof advise`, and writes down events.py's events. It changes nothing that the job does."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import json
import os
import sys
import weakref
from collections.abc import Callable
from types import CodeType, FrameType, ModuleType
from typing import Any

from line_memprof import origins
from line_memprof.import_hook import when_imported
from line_memprof.planning.events import CLOSELY_VARIABLE, FILE_VARIABLE, Site

Facts = dict[str, Any]
Stack = tuple[tuple[Site, ...], bool]

# A library's frames of these names are still a part of the call that the user wrote.
_SAME_CALL = {"__init__", "__post_init__", "__call__", "_wrapped_call_impl", "_call_impl", "inner", "wrapper"}
_TRAINER_OPTIONS = (
    *("per_device_train_batch_size", "gradient_accumulation_steps", "gradient_checkpointing", "optim"),
    *("eval_accumulation_steps", "bf16", "fp16"),
)
_SWITCHES = ("gradient_checkpointing_enable", "enable_gradient_checkpointing", "set_grad_checkpointing")

_written: set[str] = set()
_made_at: dict[int, Stack] = {}  # by a module's id
_running: list[Any] = []  # module calls, outermost first
_callees: dict[Site, set[int]] = {}
_described: weakref.WeakSet[Any] = weakref.WeakSet()


def install() -> None:
    when_imported("torch.optim.optimizer", lambda module: module.register_optimizer_step_post_hook(_after_step))
    if CLOSELY_VARIABLE not in os.environ:
        return
    when_imported("torch", _watch_torch)
    when_imported("safetensors.torch", lambda module: _after(module, "load_file", "load", _loading("device")))
    when_imported(
        "transformers.training_args",
        lambda module: _after(module.TrainingArguments, "__post_init__", "training_arguments", _training_arguments),
    )
    for package in "lightning.pytorch", "pytorch_lightning":
        when_imported(package, functools.partial(_watch_lightning, package))


def _watch_torch(torch: ModuleType) -> None:
    _after(torch.optim.Optimizer, "__init__", "optimizer", _optimizer)
    _after(torch.optim.Optimizer, "zero_grad", "zero_grad")
    _after(torch.nn.Module, "zero_grad", "zero_grad")
    _after(torch.Tensor, "backward", "backward")
    _after(torch.nn.Module, "load_state_dict", "load_state_dict")
    _after(torch, "load", "load", _loading("map_location"))
    _after(torch.utils.data.DataLoader, "__init__", "loader", lambda self: {"batch_size": self.batch_size})
    _after(
        torch.nn.parallel.DistributedDataParallel,
        "__init__",
        "ddp",
        lambda self: {"views": self.gradient_as_bucket_view},
    )
    _after(torch.nn.Module, "__init__", None, lambda self: _made_at.update({id(self): _stack()}))
    torch.nn.modules.module.register_module_forward_pre_hook(_before_module)
    torch.nn.modules.module.register_module_forward_hook(_after_module, always_call=True)


def _watch_lightning(package: str, module: ModuleType) -> None:
    def facts(trainer: Any) -> Facts:
        return {
            "package": package,
            "precision": str(trainer.precision),
            "accumulation": trainer.accumulate_grad_batches,
            "strategy": type(trainer.strategy).__name__,
        }

    _after(module.Trainer, "__init__", "lightning_trainer", facts)
    _after(module.LightningModule, "__init__", "lightning_module")


def _after(owner: Any, name: str, what: str | None, facts: Callable[[Any], Any] = lambda _: {}) -> None:
    """Notes each call that succeeds. `facts` is given its first argument."""
    function = getattr(owner, name)

    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if not sys.modules["torch"].compiler.is_compiling():
            with contextlib.suppress(Exception):  # the job's own subclass may lack anything
                found = facts(args[0] if args else None)
                if what:
                    _note(what, _stack(), found)
        return result

    setattr(owner, name, watched)


def _note(what: str, stack: Stack, facts: Facts) -> None:
    line = json.dumps([what, *stack, facts], default=str)
    if line not in _written:
        _written.add(line)
        with open(os.environ[FILE_VARIABLE], "a") as file:
            file.write(line + "\n")


@functools.cache
def _whose(filename: str) -> str:
    path = os.path.realpath(filename)
    is_library = origins.is_placeholder(filename) or origins.is_library(path)
    return "ours" if origins.is_ours(path) else "library" if is_library else "user"


@functools.cache
def _site(code: CodeType, filename: str, offset: int, lineno: int) -> Site:
    """Equal code objects occur in different files, so the file is a part of the key."""
    positions = code.co_positions() if sys.version_info >= (3, 11) else ()
    _, line, _, column = next(itertools.islice(positions, offset // 2, None), [None] * 4)
    return Site(os.path.realpath(filename), lineno, (line, column) if line and column else None)


def _stack() -> Stack:
    sites: list[Site] = []
    is_direct = True
    frame: FrameType | None = sys._getframe()
    while frame:
        code = frame.f_code
        if (whose := _whose(code.co_filename)) == "user":
            sites.append(_site(code, code.co_filename, frame.f_lasti, frame.f_lineno))
        elif whose == "library" and not sites and code.co_name not in _SAME_CALL:
            is_direct = False
        frame = frame.f_back
    return tuple(sites), is_direct and bool(sites)


def _loading(option: str) -> Callable[[Any], Facts]:
    return lambda _: {"option": option}


def _training_arguments(arguments: Any) -> Facts:
    values = {name: getattr(arguments, name) for name in _TRAINER_OPTIONS}
    return {name: getattr(value, "value", value) for name, value in values.items()}


def _optimizer(optimizer: Any) -> Facts:
    kind = type(optimizer)
    can_fuse = "fused" in inspect.signature(kind.__init__).parameters and not optimizer.defaults.get("fused")
    return {"class": f"{kind.__module__}.{kind.__name__}", "can_fuse": can_fuse}


def _after_step(optimizer: Any, *_: object) -> None:
    """An edit that leaves some weights with no gradient has changed what is trained."""
    weights = [one for group in optimizer.param_groups for one in group["params"]]
    _note("trained", ((), False), {"count": sum(one.grad is not None for one in weights)})
    if CLOSELY_VARIABLE in os.environ:
        _note("step", _stack(), {})


def _before_module(module: Any, _: object) -> None:
    torch = sys.modules["torch"]
    if torch.compiler.is_compiling():
        return
    _running.append(module)
    if module not in _described and torch.is_grad_enabled() | hasattr(module, "config"):
        _describe_model(module)
    if not torch.is_grad_enabled():
        return _note("inference", ((), False), {})
    stack = sites, is_direct = _stack()
    if len(_running) == 1:
        weights = [one for one in module.parameters() if one.requires_grad]
        is_wide = any(one.dtype is torch.float32 for one in weights) and not torch.is_autocast_enabled()
        _note("forward", stack, {"is_float32": is_wide, "has_gradients": any(one.grad is not None for one in weights)})
    if is_direct:
        callees = _callees.setdefault(sites[0], set())
        callees.add(id(module))
        children = list(module.children())
        if type(module).forward is torch.nn.Sequential.forward and len(children) > 2:
            is_flat = not any(list(one.children()) for one in children)
            _note("sequence", stack, {"length": len(module), "is_flat": is_flat, **_norms(module)})
        if len(callees) > 1 and children:
            _note("repeated_block", stack, _norms(module))


def _after_module(module: Any, *_: object) -> None:
    if not sys.modules["torch"].compiler.is_compiling() and _running:
        _running.pop()


def _norms(module: Any) -> Facts:
    return {"has_statistics": any(getattr(one, "track_running_stats", False) for one in module.modules())}


def _describe_model(module: Any) -> None:
    """A model of transformers, diffusers or timm, at its first call."""
    switch = next((name for name in _SWITCHES if hasattr(type(module), name)), None)
    if switch is None or id(module) not in _made_at or any(one in _described for one in _running):
        return
    _described.add(module)
    settings = vars(getattr(module, "config", module))
    facts = {
        "switch": switch,
        "trains": module.training and sys.modules["torch"].is_grad_enabled(),
        "is_checkpointed": bool(getattr(module, "is_gradient_checkpointing", False)),
        "may_use_sdpa": settings.get("_attn_implementation_internal") == "eager" and module._supports_sdpa,
        "drops_attention": module.training and any(settings[key] for key in settings if "att" in key and "drop" in key),
    }
    _note("model", _made_at[id(module)], facts | _norms(module))
