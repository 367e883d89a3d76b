"""Finds how the program reaches its objects, and names the route as the program would."""

from __future__ import annotations

import gc
import inspect
import itertools
import sys
import time
import traceback
from collections import deque
from collections.abc import Iterable, Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from line_memprof import internals, origins
from line_memprof.tracing._tracer import references_outside, variables_of


class Route(NamedTuple):
    """How the program reaches an object."""

    objects: list[Any]  # from a variable's value to the object
    name: str  # the variable and attributes, as far as the first container
    holder: str  # the last of those
    key: str | None  # if that container is a dictionary of further containers, the key on the route
    classes: set[str]  # of the object that has the last attribute, with its bases


class Heap:
    """A breadth-first search from the program's variables. It holds every object that it met: drop it soon."""

    def __init__(self, deadline: float) -> None:
        self.is_whole = True  # no search has been cut short
        self._deadline = deadline
        self._objects: dict[int, Any] = {}
        self._parents: dict[int, Any] = {}
        self._root_names: dict[int, str] = {}

    def search(self, *, libraries: bool) -> list[Any]:
        """Gives the tensors that are newly reached."""
        return self.search_from(_variables(libraries=libraries), libraries=libraries)

    def search_from(self, variables: Iterable[tuple[str, Any]], *, libraries: bool = False) -> list[Any]:
        tensor_type, objects, tensors = sys.modules["torch"].Tensor, self._objects, []
        queue: deque[Any] = deque()
        for name, value in variables:
            if id(value) not in objects and not issubclass(type(value), ModuleType) and not _is_ours(value):
                objects[id(value)], self._root_names[id(value)] = value, name
                queue.append(value)
        while queue and time.monotonic() < self._deadline:
            one = queue.popleft()
            if issubclass(type(one), tensor_type):
                tensors.append(one)
            for other in filter(gc.is_tracked, _referents(one)):
                if id(other) not in objects and (libraries or _is_program_data(other)) and not _is_ours(other):
                    objects[id(other)], self._parents[id(other)] = other, one
                    queue.append(other)
        self.is_whole &= not queue
        return tensors

    def leave_out(self, objects: Iterable[Any]) -> None:
        """No search goes through these."""
        self._objects.update({id(each): each for each in objects})

    def reaches(self, one: Any) -> bool:
        return id(one) in self._objects

    def references_outside(self) -> tuple[dict[int, list[int]], dict[int, type]]:
        return references_outside(self._objects)

    def route_to(self, one: Any) -> Route:
        objects = [one]
        while id(objects[-1]) in self._parents:
            objects.append(self._parents[id(objects[-1])])
        objects.reverse()
        name, key, classes = self._root_names[id(objects[0])], None, set()
        steps = [step for at, step in enumerate(objects) if not _is_namespace(objects, at)]
        for owner, member in itertools.pairwise(steps):
            attribute = next((key for key, value in _attributes(owner) if value is member), None)
            if attribute is None:
                if isinstance(owner, dict) and isinstance(member, list | dict | deque):
                    key = next((key for key, value in dict.items(owner) if value is member and type(key) is str), None)
                break
            name, classes = f"{name}.{attribute}", {kind.__name__ for kind in type(owner).__mro__}
        return Route(objects, name + (f"[{key!r}]" if key else ""), name.rpartition(".")[2], key, classes)


def _is_ours(one: Any) -> bool:
    """A profiler is often one of the program's variables, and leads to this very search."""
    module = type.__getattribute__(type(one), "__module__")
    return type(module) is str and module.startswith("line_memprof.")


def _is_program_data(one: Any) -> bool:
    kind = type(one)
    if issubclass(kind, type):
        module = getattr(sys.modules.get(one.__module__), "__file__", None)
        return one.__module__ == "__main__" or bool(module and not origins.is_library(module))
    return not issubclass(kind, ModuleType)


def _referents(one: Any) -> list[Any]:
    # A function's or frame's globals are searched under their own names.
    if type(one) is FunctionType:
        return [other for other in gc.get_referents(one) if other is not one.__globals__]
    if type(one) is FrameType:
        return [other for other in gc.get_referents(one) if other is not one.f_globals and other is not one.f_back]
    return [] if issubclass(type(one), ModuleType) else gc.get_referents(one)


def _attributes(one: Any) -> list[tuple[str, Any]]:
    try:
        namespace = dict(object.__getattribute__(one, "__dict__"))
    except (AttributeError, TypeError):
        return []
    children = namespace.get(internals.MODULES_CHILDREN)  # an nn.Module's; anything at all in another object
    return [*namespace.items(), *(children.items() if isinstance(children, dict) else ())]


def _is_namespace(route: list[Any], at: int) -> bool:
    """Whether that step is an object's `__dict__`, or a module's table of children."""
    if at == 0 or not isinstance(route[at], dict):
        return False
    owner = route[at - 1]
    if issubclass(type(owner), type):
        return True
    # Python may keep attributes inside the object itself. Then the route has no `__dict__` before the table.
    namespace = owner if type(owner) is dict else vars(owner) if _attributes(owner) else {}
    return route[at] is namespace or route[at] is namespace.get(internals.MODULES_CHILDREN)


def _variables(*, libraries: bool) -> Iterator[tuple[str, Any]]:
    def is_wanted(filename: str) -> bool:
        return origins.is_library(filename) == libraries and not origins.is_ours(filename)

    for frame in _running_frames():
        if is_wanted(frame.f_code.co_filename):
            is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
            yield from variables_of(frame) if is_function else list(frame.f_locals.items())
            yield from () if libraries else list(frame.f_globals.items())
    for module_name, module in list(sys.modules.items()):
        namespace = dict(_attributes(module))
        if module_name == "__main__":
            yield from namespace.items()
        elif is_wanted(namespace.get("__file__") or "/site-packages/"):
            yield from ((f"{module_name}.{name}", value) for name, value in namespace.items())
    yield from (("the last exception", one) for one in (sys.exc_info()[1], getattr(sys, "last_value", None)))


def _running_frames() -> list[FrameType]:
    frames = []
    for innermost in sys._current_frames().values():
        frame: FrameType | None = innermost
        while frame is not None:
            if not origins.is_ours(frame.f_code.co_filename):  # holding one of our own would make a cycle
                frames.append(frame)
            frame = frame.f_back
    del innermost
    # The frames that an error has just left were running when it struck, and still have their variables.
    for entry in sys.exc_info()[2], getattr(sys, "last_traceback", None):
        frames += [frame for frame, _ in traceback.walk_tb(entry) if not origins.is_ours(frame.f_code.co_filename)]
    return frames


def cycles_above(lost: list[int], heap: Heap) -> dict[int, tuple[int, str]]:
    """For the id of each unreachable object, the id and class of an object on a reference cycle that keeps it alive.

    It works with ids, since a table of the objects themselves would seem to be on a cycle with them.
    """
    referrers, kinds = heap.references_outside() if lost else ({}, {})

    def ancestors(start: int) -> list[int]:
        found: dict[int, None] = {}
        queue = deque([start])
        while queue and len(found) < 1000:
            for one in referrers.get(queue.popleft(), ()):
                if one not in found:
                    found[one] = None
                    queue.append(one)
        return list(found)

    cycles = {}
    for identity in lost:
        if on_cycle := [one for one in (identity, *ancestors(identity)[:50]) if one in ancestors(one)]:
            chosen = next((one for one in on_cycle if kinds[one].__module__ != "builtins"), on_cycle[0])
            cycles[identity] = chosen, kinds[chosen].__name__
    return cycles
