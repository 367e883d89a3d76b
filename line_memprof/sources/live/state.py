"""Tells what a call of a module changes, since checkpointing would change that twice. It runs no operator."""

from __future__ import annotations

import collections
import contextlib
import inspect
import sys
import types
from typing import Any

from line_memprof import dry_run, internals
from line_memprof.dry_run import work
from line_memprof.sources.live.call_sites import is_users_file
from line_memprof.sources.live.storages import storage_of

State = dict[tuple[int, str], tuple[str, object]]  # by an owner's id and a name: the owner in words, and a mark

_COLLECTIONS = list, dict, set, collections.deque, collections.defaultdict, collections.Counter
_DEEPEST, _LONGEST_READ = 2, 64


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
        tables = (attributes.get(name, {}) for name in (internals.MODULES_BUFFERS, internals.MODULES_PARAMETERS))
        for name, value in collections.ChainMap(attributes, *tables).items():
            state[id(member), name] = type(member).__name__, _mark_of(value)
        for name, value in _variables_used_by(getattr(type(member), "forward", None)).items():
            state[0, name] = name, _mark_of(value)
    # torch puts its own generators back before it runs a block again, and knows of no others.
    if random := sys.modules.get("random"):
        state[1, "random"] = "Python's random generator", hash(random.getstate())
    if random := sys.modules.get("numpy.random"):
        state[1, "numpy"] = "NumPy's random generator", random.get_state(legacy=False)["state"].get("pos")
    return state


def _users_code(function: Any) -> Any:
    code = getattr(getattr(function, "func", function), "__code__", None)  # it may be a functools.partial
    return code if code and is_users_file(code.co_filename) else None


def _variables_used_by(function: Any) -> dict[str, Any]:
    """Its globals and its closure's, if it is the user's."""
    if not (inspect.isfunction(function) and (code := _users_code(function))):
        return {}
    variables = {name: function.__globals__[name] for name in code.co_names if name in function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            variables[name] = cell.cell_contents
    return variables


def _is_record(kind: type) -> bool:
    """A plain object of the user's, in which a block may keep counts or averages."""
    if kind is types.SimpleNamespace:
        return True
    file = getattr(sys.modules.get(kind.__module__), "__dict__", {}).get("__file__")
    is_users = kind.__module__ == "__main__" or bool(file and is_users_file(file))
    return is_users and not issubclass(kind, sys.modules["torch"].nn.Module | type)


def _mark_of(value: Any, depth: int = 0) -> object:
    """It changes when the value does."""
    torch, kind = sys.modules["torch"], type(value)
    if kind in (int, float):
        return repr(value)
    if kind in _COLLECTIONS or _is_record(kind):
        whole = value if kind in _COLLECTIONS else vars(value) if kind.__dictoffset__ else ()
        if len(whole) > _LONGEST_READ:
            return len(whole)
        parts = list(whole.values() if isinstance(whole, dict) else whole)
        return len(parts), [_mark_of(part, depth + 1) for part in parts if depth < _DEEPEST]
    if kind not in (torch.Tensor, torch.nn.Parameter) or value.is_inference():  # those keep no count of their changes
        return None
    storage = storage_of(value) if dry_run.is_active() else None
    return id(value), getattr(value, internals.TENSORS_VERSION), storage and work.writes_to(storage.address)
