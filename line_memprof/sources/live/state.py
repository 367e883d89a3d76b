"""Tells what a call of a module changes, since checkpointing would change that twice.

A profile looks only at the module's buffers, which costs little. `advise` promises that results are unchanged, so its
trial reads everything that the call can reach: attributes, arguments, hooks, and what the user's functions name.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import itertools
import operator
import os
import random
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

from line_memprof import dry_run, internals, origins
from line_memprof.dry_run import work
from line_memprof.sources.live.call_sites import is_users_file, running_library_frame
from line_memprof.sources.live.storages import plainly, storage_of
from line_memprof.tracing._tracer import variables_of

Owner = tuple[str, int]  # a module's class or a variable's name, and a number that tells equal names apart
State = dict[Owner, list[object]]  # the marks of all that belongs to each
Part = tuple[Owner, Any]

_MOST_PARTS, _MOST_BYTES, _MOST_OBJECTS = 1000, 2**20, 300_000
_UNREAD: Owner = "objects too many to read", 0
_COLLECTIONS = frozenset([dict, collections.OrderedDict, list, tuple, set])
_VALUES = int, float, complex, str, bytes, type(None)


def is_thorough() -> bool:
    return dry_run.STATE_VARIABLE in os.environ


def changes_between(before: State, after: State) -> set[str]:
    return {owner[0] for owner, marks in after.items() if before.get(owner) != marks or owner == _UNREAD}


def state_of(module: Any) -> State:
    """As its call begins or ends."""
    members = {(type(one).__name__, id(one)): one for one in sys.modules["torch"].nn.Module.modules(module)}
    if is_thorough():
        given = dict(variables_of(running_library_frame()))
        arguments = given.get("args"), given.get("kwargs")
        return _read([*members.items(), (("its arguments", 0), arguments), *_shared_generators()])
    tables = {owner: vars(member).get(internals.MODULES_BUFFERS) for owner, member in members.items()}
    return {owner: list(map(_mark_of, table.values())) for owner, table in tables.items() if table}


def _shared_generators() -> Iterator[Part]:
    """torch puts its own default generators back before it runs a block again, and knows of no others."""
    yield ("Python's random generator", 0), hash(random.getstate())
    if numpys := sys.modules.get("numpy.random"):
        yield ("NumPy's random generator", 0), numpys.get_state(legacy=False)


def _read(roots: list[Part]) -> State:
    """Nearest first, so that each object counts as the state of its nearest owner."""
    state: State = collections.defaultdict(list)
    queue = collections.deque((owner, [root]) for owner, root in roots)
    seen: dict[int, Any] = {}  # it holds them, so that no id is used twice
    while queue and len(seen) < _MOST_OBJECTS:
        owner, values = queue.popleft()
        marks = state[owner]
        for value in values[:_MOST_PARTS]:
            kind = type(value)
            if kind in _COLLECTIONS and not value:  # every module has a dozen empty tables
                marks.append(0)
            elif issubclass(kind, _VALUES):
                marks.append(repr(value) if value != value else value)  # NaN differs even from itself
            elif id(value) not in seen:
                seen[id(value)] = value
                if kind is FunctionType:
                    queue += (((name, id(value)), [variable]) for name, variable in _variables_used_by(value))
                    continue
                queue.append((owner, parts := _parts_of(value)))
                marks += len(parts), None if kind in _COLLECTIONS else _mark_of(value)
    return state | ({_UNREAD: []} if queue else {})


def _parts_of(value: Any) -> list[Any]:
    kind: Any = type(value)
    if kind in _COLLECTIONS:
        return list(value.values() if issubclass(kind, dict) else value)
    if issubclass(kind, type):
        return [*vars(value).values(), *value.__bases__] if _is_users(value) else []
    if _is_passed_over(kind):
        return []
    attributes = {}
    with contextlib.suppress(AttributeError):
        attributes = object.__getattribute__(value, "__dict__")
    # Whether an object refers to its attributes, or to their table, depends on the release of Python.
    known = {id(attributes), *map(id, attributes.values())}
    return [*attributes.values(), *(part for part in gc.get_referents(value) if id(part) not in known)]


def _file_of(kind: type) -> str | None:
    file: str | None = getattr(sys.modules.get(kind.__module__), "__dict__", {}).get("__file__")
    return file


def _is_users(kind: type) -> bool:
    return kind.__module__ == "__main__" or is_users_file(_file_of(kind) or "<built in>")


def _is_passed_over(kind: type) -> bool:
    """What torch keeps beside its modules, as for FSDP, is made to work with checkpointing."""
    torch = sys.modules["torch"]
    if issubclass(kind, torch.nn.Module):
        return False
    return issubclass(kind, ModuleType | torch.Tensor) or _is_torchs_or_ours(_file_of(kind) or os.sep)


@functools.lru_cache(maxsize=4096)
def _is_torchs_or_ours(file: str) -> bool:
    """The cache is by file, since holding a class would keep its file's variables alive, and their tensors."""
    path = os.path.realpath(file)
    return origins.is_torch(path) or origins.is_ours(path)


def _variables_used_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """A library's function may wrap one of the user's, so its closure is read too."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            yield name, cell.cell_contents
    if is_users_file(function.__code__.co_filename):
        yield function.__name__, (function.__defaults__, function.__kwdefaults__, vars(function))
        yield from _named_in(function.__globals__, _names_in(function.__code__), {id(function.__globals__)})


def _names_in(code: CodeType) -> list[str]:
    inner = (name for part in code.co_consts if type(part) is CodeType for name in _names_in(part))
    return [*code.co_names, *inner]


def _named_in(namespace: Mapping[str, Any], names: list[str], entered: set[int]) -> Iterator[tuple[str, Any]]:
    """It goes on into the user's other files, for `helpers.count`."""
    for name in filter(namespace.__contains__, names):
        yield name, (value := namespace[name])
        inner = vars(value) if type(value) is ModuleType else {}
        if id(inner) not in entered and (file := inner.get("__file__")) and is_users_file(file):
            entered.add(id(inner))
            yield from _named_in(inner, names, entered)


def _mark_of(value: Any) -> object:
    """It changes with what an object holds in native memory, and not as other objects."""
    torch, kind = sys.modules["torch"], type(value)
    if issubclass(kind, torch.Tensor):
        return _mark_of_tensor(value)
    if issubclass(kind, torch.nn.Module):
        return None
    if kind is torch.Generator:
        return value.get_offset() if value.device.type == "cuda" else value.get_state().tolist()
    if kind is random.Random:
        return value.getstate()
    if issubclass(kind, getattr(sys.modules.get("numpy.random"), "BitGenerator", ())):
        return repr(value.state)
    if kind.__module__ in ("builtins", "itertools") and hasattr(kind, "__next__"):
        return repr(value) if kind is itertools.count else operator.length_hint(value)
    with contextlib.suppress(TypeError, ValueError, BufferError), memoryview(value) as view:  # it may be an array
        return hash(view.tobytes()) if view.nbytes <= _MOST_BYTES else None
    return None


def _mark_of_tensor(tensor: Any) -> object:
    with plainly():
        version = None if tensor.is_inference() else getattr(tensor, internals.TENSORS_VERSION)
    storage = storage_of(tensor) if dry_run.is_active() else None
    return id(tensor), version, storage and work.writes_to(storage.address)
