"""For `explain`: names the `nn.Module` instances that run, and gives their figures."""

from __future__ import annotations

import itertools
import re
import sys
import weakref
from collections import Counter
from typing import Any

from line_memprof import internals
from line_memprof.data.schema import Module
from line_memprof.sources.live.locations import LedgerStruct, device_name
from line_memprof.tracing._tracer import Tracer

# torch.compile puts a wrapper around a module. It has no row and no part in names, which so match eager code's.
_WRAPPER = "(wrapper)"
_COMPILED_PART = re.compile(rf"(^|\.){internals.COMPILED_MODULES_ORIGINAL}\b")


class Observer:
    """It holds no module."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._indexes: dict[int, int] = {}  # by a live module's id
        self._names: list[tuple[str, str]] = []  # by index: the qualified name and the class
        self._index_by_name: dict[tuple[str, str], int] = {}
        self._owners: dict[str, weakref.ref[Any]] = {}  # by name
        tracer.explain_with(self)

    def saw_module(self, root: Any) -> int:
        """Gives the module's index. One that no known module contains names its descendants."""
        if id(root) in self._indexes:
            return self._indexes[id(root)]
        members = list(sys.modules["torch"].nn.Module.named_modules(root))
        members = [(_COMPILED_PART.sub("", name).lstrip("."), module) for name, module in members]
        kind = type(root if (original := _original_of(root)) is None else original).__name__
        # The first model's names stand alone. A name is free again once its module is gone, so the list is bounded.
        numbered = itertools.chain([kind], (f"{kind}#{number}" for number in itertools.count(2)))
        root_name = next(name for name in numbered if not self._is_taken(name, members))
        is_first = not any(self._is_taken(name, members) for name, _ in members if name)
        for name, module in members:
            self._register(module, root_name if not name else name if is_first else f"{root_name}.{name}")
        return self._indexes[id(root)]

    def _is_taken(self, name: str, members: list[tuple[str, Any]]) -> bool:
        owner = self._owners.get(name)
        module = owner and owner()
        return module is not None and not any(module is member for _, member in members)

    def _register(self, module: Any, name: str) -> None:
        identity, entry = id(module), (name, _WRAPPER if _original_of(module) is not None else type(module).__name__)
        if identity in self._indexes:  # it ran by itself before its parent did
            index = self._indexes[identity]
            self._owners.pop(self._names[index][0], None)
            self._index_by_name.pop(self._names[index], None)
            self._names[index] = entry
        else:
            index = self._index_by_name.get(entry, len(self._names))
            self._names[index : index + 1] = [entry]
        self._index_by_name[entry] = self._indexes[identity] = index
        self._owners[name] = weakref.ref(module, lambda _: self._forget(identity))

    def _forget(self, identity: int) -> None:
        self._indexes.pop(identity, None)
        self._tracer.forget_module(identity)

    def modules(self) -> list[Module]:
        report = self._tracer.module_report()
        at_peak = _at_peak_with_children(report["paths"])
        names = [("(unnamed)", "Module"), *self._names]
        return [
            {
                "name": names[line["function"]][0],
                "type": names[line["function"]][1],
                "device": device_name(usage),
                "calls": line["hits"],
                "net": usage["usage"]["allocated"] - usage["usage"]["freed"],
                "peak": usage["usage"]["peak"],
                "at_peak": at_peak[line_id, device_name(usage)],
            }
            for line_id, line in sorted(enumerate(report["lines"]), key=lambda entry: entry[1]["function"])
            for usage in line["usage"]
            or [{"device": one["device"], "usage": Counter()} for one in report["devices"][:1]]
            if names[line["function"]][1] != _WRAPPER
        ]


def _original_of(module: Any) -> Any:
    return vars(module).get(internals.MODULES_CHILDREN, {}).get(internals.COMPILED_MODULES_ORIGINAL)


def _at_peak_with_children(paths: list[LedgerStruct]) -> Counter[tuple[int, str]]:
    """By a module's line in the second ledger, and by device."""
    totals: Counter[tuple[int, str]] = Counter()
    for path in paths:
        owned = {device_name(one): one["at_peak"] for one in path["owned"]}
        while path["parent"] >= 0:
            totals.update({(path["line"], device): size for device, size in owned.items()})
            path = paths[path["parent"]]
    return totals
