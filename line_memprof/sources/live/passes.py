"""Follows a model's first forward passes layer by layer, to learn what could be checkpointed and what changes state.

It adds these calls to the log:
  forward, inference  a call of a model, which is a module that no other module called, with gradients on or off
  repeated_block      a line of the user's that calls several modules in turn, each of which has layers of its own
  sequence            a call of an `nn.Sequential`
  model               where a module was made that has a switch for checkpointing, as libraries' models do
"""

from __future__ import annotations

import _thread
import sys
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from line_memprof import internals
from line_memprof.data.calls import Site
from line_memprof.sources.live import models, state
from line_memprof.sources.live.call_sites import Callers, running_library_frame
from line_memprof.sources.live.calls import CallLog

# A first pass also fills caches, so it is the second that shows what changes in every pass.
# A thorough look at the user's blocks goes on to later passes, since they may begin to keep state after a warm-up.
_PASSES_FOLLOWED = 2
_MOST_LAYERS, _MOST_MODELS_MADE = 50_000, 256


class _Running(NamedTuple):
    module: int  # its id
    callers: Callers
    has_switch: bool  # for checkpointing. That of the outermost such module covers those inside
    before: state.State | None  # as the call began. None for a layer that is of no interest


class Passes:
    """It holds no module."""

    def __init__(self, log: CallLog) -> None:
        self._log = log
        self._passes: Counter[tuple[int, Callers, bool]] = Counter()
        self._made_at: dict[int, Callers] = {}  # these three are by a module's id
        self._changes_state: dict[int, list[str]] = {}
        self._calls_seen: Counter[int] = Counter()
        self._callees: dict[Site, set[int]] = defaultdict(set)
        self._running: list[_Running] = []
        self._thread, self._layers_seen = 0, 0
        self._has_blocks = False
        self.threads: set[int] = set()  # those that have called a model

    def saw_module_made(self, call: tuple[str, object]) -> None:
        module = call[1]
        if len(self._made_at) < _MOST_MODELS_MADE and models.switch_of(module):
            self._made_at[id(module)] = self._log.sites.callers_of(running_library_frame(), module)

    def saw_model_call(self, model: Any) -> bool:
        """Gives whether the tracer is to report the calls of its layers, and its return."""
        torch = sys.modules["torch"]
        self.threads.add(_thread.get_ident())
        callers, has_gradients = self._log.sites.callers_of(running_library_frame(), model), torch.is_grad_enabled()
        self._passes[key := (id(model), callers, has_gradients)] += 1
        is_early = self._passes[key] <= _PASSES_FOLLOWED
        goes_on = has_gradients and self._has_blocks and state.is_thorough() and self._layers_seen < _MOST_LAYERS
        if not (is_early or goes_on) or torch.compiler.is_compiling():
            return False
        if not has_gradients:
            self._log.note("inference", callers, models.of_caller())
            self._note_models(model, has_gradients=False)
            return False
        if is_early:
            self._log.note("forward", callers, _options_of_pass(model))
        self._thread = _thread.get_ident()
        self._running = [_Running(id(model), callers, models.switch_of(model) is not None, state.state_of(model))]
        return True

    def saw_layer_call(self, layer: Any) -> bool:
        """This and the next give whether to go on reporting."""
        if _thread.get_ident() == self._thread:
            self._layers_seen += 1
            has_layers = bool(vars(layer).get(internals.MODULES_CHILDREN))
            frame = running_library_frame()
            callers = self._log.sites.callers_of(frame, layer, only_direct=True) if has_layers else Callers()
            has_switch = models.switch_of(layer) is not None
            is_read = callers.is_direct or (has_switch and not any(outer.has_switch for outer in self._running))
            self._running.append(_Running(id(layer), callers, has_switch, state.state_of(layer) if is_read else None))
        return self._layers_seen < _MOST_LAYERS

    def saw_return(self, module: Any) -> bool:
        if _thread.get_ident() != self._thread or not self._running or self._running[-1].module != id(module):
            return bool(self._running)
        _, callers, _, before = self._running.pop()
        if before is not None:
            self._calls_seen[id(module)] += 1
            earlier = self._changes_state[id(module)] if self._calls_seen[id(module)] > _PASSES_FOLLOWED else []
            self._changes_state[id(module)] = sorted({*earlier, *state.changes_between(before, state.state_of(module))})
        if callers.is_direct:
            self._note_blocks(module, callers)
        if not self._running:
            self._note_models(module, has_gradients=True)
        return bool(self._running)

    def _note_blocks(self, module: Any, callers: Callers) -> None:
        base = sys.modules["torch"].nn
        children, options = list(base.Module.children(module)), {"changes_state": self._changes_state[id(module)]}
        self._callees[callers.stack[0]].add(id(module))
        if type(module).forward is base.Sequential.forward and len(children) > 2:
            self._has_blocks = True
            is_flat = not any(vars(child).get(internals.MODULES_CHILDREN) for child in children)
            self._log.note_latest(
                "sequence", callers, id(module), options | {"length": len(module), "is_flat": is_flat}
            )
        if children and (count := len(self._callees[callers.stack[0]])) > 1:
            self._has_blocks = True
            self._log.note_latest("repeated_block", callers, id(module), options | {"count": count})

    def _note_models(self, outermost: Any, *, has_gradients: bool) -> None:
        for model in models.outermost_with_switch(outermost):
            # Inside a compiled module no call is seen, so there the whole has to stand for the part.
            changes_state = self._changes_state.get(id(model), self._changes_state.get(id(outermost), []))
            options = models.options_of(model) | {"has_gradients": has_gradients, "changes_state": changes_state}
            self._log.note_latest("model", self._made_at.get(id(model), Callers()), (id(model), has_gradients), options)


def _options_of_pass(model: Any) -> dict[str, bool]:
    torch = sys.modules["torch"]
    weights = [weight for weight in torch.nn.Module.parameters(model) if weight.requires_grad]
    return {
        "is_float32": any(weight.dtype is torch.float32 for weight in weights) and not torch.is_autocast_enabled(),
        "has_old_gradients": any(weight.is_leaf and weight.grad is not None for weight in weights),
    }
