"""Tells what a call of a module changes, since checkpointing would change that twice. It runs no operator."""

from __future__ import annotations

import collections
import sys
from typing import Any

from line_memprof import dry_run, internals, origins
from line_memprof.dry_run import work
from line_memprof.sources.live.storages import storage_of

State = dict[tuple[int, str], tuple[str, object]]  # by an owner's id and a name: the owner in words, and a mark

_COLLECTIONS = list, dict, set, collections.deque, collections.defaultdict, collections.Counter


def changed_since(before: State, module: Any) -> list[str]:
    """What a hook of the user's does cannot be seen, so it is taken to change something."""
    changed = {owner for key, (owner, mark) in state_of(module).items() if before.get(key) != (owner, mark)}
    members = sys.modules["torch"].nn.Module.modules(module)
    hooks = (
        hook
        for member in members
        for name in internals.FORWARD_HOOK_TABLES
        for hook in vars(member).get(name, {}).values()
    )
    return sorted(changed | {"a forward hook" for hook in hooks if _users_code(hook)})


def state_of(module: Any) -> State:
    state: State = {}
    for member in sys.modules["torch"].nn.Module.modules(module):
        attributes = vars(member)
        forward: Any = getattr(type(member), "forward", None)
        values = (
            attributes
            | attributes.get(internals.MODULES_BUFFERS, {})
            | attributes.get(internals.MODULES_PARAMETERS, {})
        )
        state |= {(id(member), name): (type(member).__name__, _mark_of(value)) for name, value in values.items()}
        if code := _users_code(forward):
            names = (name for name in code.co_names if name in getattr(forward, "__globals__", ()))
            state |= {(0, name): (name, _mark_of(forward.__globals__[name])) for name in names}
    # torch puts its own generators back before it runs a block again, and knows of no others.
    if random := sys.modules.get("random"):
        state[1, "random"] = "Python's random generator", hash(random.getstate())
    if random := sys.modules.get("numpy.random"):
        state[1, "numpy"] = "NumPy's random generator", random.get_state(legacy=False)["state"].get("pos")
    return state


def _users_code(function: Any) -> Any:
    code = getattr(getattr(function, "func", function), "__code__", None)  # it may be a functools.partial
    return code if code and origins.is_users(code.co_filename) else None


def _mark_of(value: Any) -> object:
    """It changes when the value does."""
    torch, kind = sys.modules["torch"], type(value)
    if kind in (int, float):
        return repr(value)
    if kind in _COLLECTIONS:
        numbers = (
            (part for part in list(value.values()) if type(part) in (int, float)) if isinstance(value, dict) else ()
        )
        return len(value), repr(sum(numbers))
    if kind not in (torch.Tensor, torch.nn.Parameter) or value.is_inference():  # those keep no count of their changes
        return None
    storage = storage_of(value) if dry_run.is_active() else None
    return id(value), getattr(value, internals.TENSORS_VERSION), storage and work.writes_to(storage.address)
