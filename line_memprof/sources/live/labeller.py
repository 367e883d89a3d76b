"""Tells the ledger which blocks are weights, gradients and optimizers' state.

The tracer calls the `saw_` methods, and those of `call_log`, `passes` and `inputs`.
"""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from line_memprof import internals
from line_memprof.data.blocks import KINDS, Origin
from line_memprof.sources.live.calls import CallLog
from line_memprof.sources.live.inputs import Inputs
from line_memprof.sources.live.leaks import LeakWatch
from line_memprof.sources.live.passes import Passes
from line_memprof.sources.live.storages import live_instances, plainly, storage_of
from line_memprof.tracing import _tracer
from line_memprof.tracing.compiled import dynamo, inductor
from line_memprof.tracing.connection import Access, connection
from line_memprof.tracing.watchlist import Watchlist

_GRANULE = 512
_LARGEST_CAST = 2**21 - 1  # in granules: what a module's code event has room for
_NOTABLE_SHARE = 0.05
_SMALLEST_VOCABULARY = 4000

Labelled = Iterator[tuple[Any, str, Origin]]


class Labeller:
    """It holds no module, optimizer or tensor."""

    def __init__(self, watchlist: Watchlist, explains: bool) -> None:
        self.warnings: list[str] = []
        self.leaks = LeakWatch(watchlist)
        self.call_log = CallLog()
        self.passes = Passes(self.call_log)
        steps: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._steps = steps  # by optimizer, two for each step
        self.inputs = Inputs(watchlist.tracer, lambda: max(steps.values(), default=0) // 2)
        self.vocabularies: set[int] = set()
        self.has_bucket_views = False  # a DDP model's gradients are views of its buckets
        self._watchlist, self._tracer, self._explains = watchlist, watchlist.tracer, explains
        self._modules: dict[int, weakref.ref[Any]] = {}  # by id: those that the tracer knows by their address
        self._models: set[int] = set()
        self._spans = 0
        self._has_searched = False  # since the profiler was last on

    def saw_parameter(self, data: Any) -> None:
        self._label(iter([(data, "parameter", Origin.UNNAMED)]))

    def saw_buffer(self, tensor: Any) -> None:
        self._label(iter([(tensor, "other", Origin.BUFFER)]))

    def saw_moved_module(self, module: Any) -> None:
        self._label(_of_module(module, recurse=False))

    def saw_checkpoint(self, state: Any) -> None:
        if isinstance(state, Mapping):
            self._label((one, "other", Origin.CHECKPOINT) for one in state.values())

    def saw_flat_gradient(self, handle: Any) -> None:
        """FSDP is about to shard it."""
        self._label((one.flat_param.grad, "gradient", Origin.REDUCING) for one in [handle])

    def saw_trace(self, output_graph: Any) -> None:
        """Dynamo is about to have a graph compiled."""
        self._watchlist.follow_compiled_code(is_compiling=True)
        with contextlib.suppress(AttributeError):  # then its lines are found as for one compiled while we were off
            dynamo.note_trace(output_graph)

    def saw_inductors_graph(self, module_and_graph: tuple[Any, Any]) -> None:
        with contextlib.suppress(AttributeError, TypeError):  # it is only one of several accounts of the graph's lines
            inductor.note_input(*module_and_graph)

    def saw_compiled_buffer(self, buffer: tuple[Any, str]) -> None:
        """It runs for each buffer of each step. A new one begins where its block does, so its storage is not needed."""
        tensor, op = buffer
        with plainly():
            if type(tensor) is sys.modules["torch"].Tensor and tensor.is_cuda:
                dtype = str(tensor.dtype).removeprefix("torch.")
                _tracer.describe_block(tensor.get_device(), tensor.data_ptr(), op, dtype, tensor.shape)

    def saw_model(self, model: Any) -> None:
        """At the first call of a module that no other module called."""
        self._follow(model)
        self._models.add(id(model))
        self.has_bucket_views |= vars(model).get("gradient_as_bucket_view") is True
        self._label(_of_module(model, recurse=True))
        self.vocabularies |= _vocabularies_of(model)

    def cast_size(self, module: Any) -> int:
        """The granules that autocast needs for a half-precision copy of the module's own largest weight."""
        self._follow(module)
        torch = sys.modules["torch"]
        with plainly():
            own = [one for one in vars(module).get(internals.MODULES_PARAMETERS, {}).values() if one is not None]
            most = max((one.numel() for one in own if one.dtype is torch.float32 and one.dim() > 1), default=0)
        size: int = -(-2 * most // _GRANULE)
        return size if size <= _LARGEST_CAST else 0

    def saw_optimizer(self, optimizer: Any) -> None:
        """Called before and after each step. Labels rarely change after the first ones."""
        count = self._steps[optimizer] = self._steps.get(optimizer, 0) + 1
        if count <= 4 or count % 128 in (1, 2):
            self._label(self._of_optimizer(optimizer))
        if count <= 4:
            self.call_log.saw_step(optimizer)

    def saw_turns(self, _: int) -> None:
        if connection.access is Access.EVENTS:
            self.leaks.look(len(self.passes.threads))

    def _follow(self, module: Any) -> None:
        identity, weak_self = id(module), weakref.ref(self)

        def forget(_: object) -> None:
            if (labeller := weak_self()) is not None:
                labeller._modules.pop(identity, None)
                labeller._models.discard(identity)
                labeller._tracer.forget_module(identity)

        if identity not in self._modules:
            self._modules[identity] = weakref.ref(module, forget)

    def span_is_ending(self) -> None:
        """Blocks that are older than the profiler can be labelled only while it is on."""
        self._spans += 1
        self._has_searched = False
        if self._spans & (self._spans - 1) == 0 and connection.access is Access.EVENTS:
            self.search_heap(saw_backward=False)

    def search_heap(self, *, saw_backward: bool) -> None:
        """Finds what no module or optimizer has shown us. It takes a while, so only where there may be any."""
        may_find = self._explains or saw_backward or self._tracer.unknown_share() >= _NOTABLE_SHARE
        if may_find and (self._tracer.is_on or not self._has_searched):
            self._has_searched = True
            self._label(self._of_everything())

    def _label(self, tensors: Labelled) -> None:
        if connection.access is not Access.EVENTS:
            return
        labels = []
        try:
            with plainly():
                for tensor, kind, origin in tensors:
                    if storage := storage_of(tensor):
                        if kind == "parameter" and origin is Origin.UNNAMED and tensor.element_size() == 2:
                            origin = Origin.NARROW_WEIGHT
                        size = -(-storage.bytes // _GRANULE) * _GRANULE
                        labels.append((storage.device, storage.address, size, KINDS.index(kind), int(origin)))
        except Exception as error:  # this runs inside the program's own calls, on its own classes
            self.warnings[:] = [f"Some tensors could not be inspected ({error!r:.200}), so their kind is `other`."]
        if labels:
            self._tracer.label(labels)

    def _of_everything(self) -> Labelled:
        torch = sys.modules["torch"]
        found = live_instances(torch.Tensor, torch.optim.Optimizer)
        for one in found:
            if storage_of(one) and (isinstance(one, torch.nn.Parameter) or (one.is_leaf and one.requires_grad)):
                yield from _of_parameters([one])
        for one in found:
            if isinstance(one, torch.optim.Optimizer):
                yield from self._of_optimizer(one)

    def _of_optimizer(self, optimizer: Any) -> Labelled:
        attributes = vars(optimizer)  # a wrapper, or one half built, has neither
        parameters = [one for group in attributes.get("param_groups", ()) for one in group["params"]]
        yield from _of_parameters(parameters, Origin.MASTER_WEIGHT if self._are_masters(parameters) else Origin.UNNAMED)
        for state in list(attributes.get("state", {}).values()):
            for value in state.values() if isinstance(state, dict) else [state]:
                values = value if isinstance(value, list | tuple) else [value]
                yield from ((one, "optimizer", Origin.UNNAMED) for one in values)

    def _are_masters(self, parameters: list[Any]) -> bool:
        """Whether they are float32 weights of no model, that are stepped in the place of a half-precision model's."""
        torch = sys.modules["torch"]
        if any(one.dtype is not torch.float32 for one in parameters):
            return False
        models = [model for identity in list(self._models) if (model := self._modules[identity]()) is not None]
        trained = {id(one): one for model in models for one in torch.nn.Module.parameters(model) if one.requires_grad}
        is_half = any(one.dtype in (torch.float16, torch.bfloat16) for one in trained.values())
        return is_half and not any(id(one) in trained for one in parameters)


def _vocabularies_of(model: Any) -> set[int]:
    """The sizes of its embedding tables that exactly one linear layer has for its output."""
    nn = sys.modules["torch"].nn
    members = list(nn.Module.modules(model))
    widths = [vars(member).get("out_features") for member in members if isinstance(member, nn.Linear)]
    tables = {vars(member).get("num_embeddings", 0) for member in members if isinstance(member, nn.Embedding)}
    return {size for size in tables if size >= _SMALLEST_VOCABULARY and widths.count(size) == 1}


def _of_module(module: Any, *, recurse: bool) -> Labelled:
    base = sys.modules["torch"].nn.Module
    for member in base.modules(module) if recurse else [module]:
        attributes = vars(member)
        yield from ((one, "other", Origin.BUFFER) for one in attributes.get(internals.MODULES_BUFFERS, {}).values())
        yield from _of_parameters(attributes.get(internals.MODULES_PARAMETERS, {}).values())


def _of_parameters(parameters: Iterable[Any], origin: Origin = Origin.UNNAMED) -> Labelled:
    for parameter in parameters:
        yield parameter, "parameter", origin
        if parameter is not None and parameter.is_leaf:
            yield parameter.grad, "gradient", Origin.UNNAMED
