"""Measures a batch, or any other item of a loop, by the sizes of what is in it."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_DEEPEST = 4
_LONGEST_RECORD = 8  # a longer list holds rows, and not different fields
_LONGEST_PATH = 300
_MOST_PLACES = 4
_SECONDS = 5

Sizes = dict[str, float]


@dataclass
class Measure:
    sizes: Sizes = field(default_factory=dict)  # of tensors, lists and strings
    numbers: Sizes = field(default_factory=dict)  # which may be sizes, or only labels
    shapes: list[str] = field(default_factory=list)
    is_on_gpu: bool = False
    has_file: bool = False
    has_code: bool = False  # such as a layer

    @property
    def is_opaque(self) -> bool:
        """Then it says nothing about the memory that its pass will take."""
        return self.has_code or (self.has_file and not self.shapes)

    @property
    def total(self) -> float:
        return sum(size for name, size in self.sizes.items() if name.endswith(" all"))

    def _add(self, path: str, elements: int, *axes: int) -> None:
        self.sizes[f"{path} all"] = self.sizes.get(f"{path} all", 0) + elements
        for axis, length in enumerate(axes):
            self.sizes[f"{path} {axis}"] = max(self.sizes.get(f"{path} {axis}", 0), length)

    def take_in(self, value: Any, path: str = "", depth: int = 0) -> None:
        if isinstance(value, int | float):
            self.numbers[path] = max(self.numbers.get(path, value), value)
        elif isinstance(value, os.PathLike) or (isinstance(value, str) and _names_file(value)):
            self.has_file = True
        elif isinstance(value, str | bytes):
            self._add(path, len(value), len(value))
        elif shape := _shape_of(value):
            self._add(path, value.numel() if hasattr(value, "numel") else value.size, *shape)
            self.is_on_gpu |= getattr(value, "is_cuda", False)
            self.shapes.append(
                f"{path.strip('.')} {list(shape)}".strip() if path.strip(".0123456789") else str(list(shape))
            )
        elif isinstance(value, list | tuple) and len(value) > _LONGEST_RECORD and isinstance(value[0], int | float):
            self._add(path, len(value), len(value))
        elif depth < _DEEPEST:
            for name, part in self._parts(value):
                self.take_in(part, f"{path}.{name}", depth + 1)

    def _parts(self, value: Any) -> list[tuple[object, Any]]:
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, list | tuple):
            is_record = len(value) <= _LONGEST_RECORD
            return [(at if is_record else "", part) for at, part in enumerate(value)]
        if callable(value) and not hasattr(value, "keys"):  # PyTorch Geometric's batches can be called
            self.has_code = True
            return []
        return list(getattr(value, "__dict__", {}).items())


def measure(value: Any) -> Measure:
    found = Measure()
    found.take_in(value)
    return found


def row_lengths(batch: Any) -> list[int]:
    """Without their padding, for a batch as transformers' models take it."""
    mask = batch.get("attention_mask") if isinstance(batch, Mapping) else None
    if mask is None or len(_shape_of(mask) or ()) != 2 or getattr(mask, "is_cuda", False):
        return []
    return list((mask != 0).sum(1).tolist())


def _names_file(text: str) -> bool:
    looks_like_one = len(text) < _LONGEST_PATH and text[-5:-1].count(".") == 1 and "\n" not in text
    return looks_like_one and text.rpartition(".")[2].isalnum()


def _shape_of(value: Any) -> tuple[int, ...] | None:
    """Of a tensor or an array. A scalar's is given as one element."""
    kinds = getattr(sys.modules.get("torch"), "Tensor", ()), getattr(sys.modules.get("numpy"), "ndarray", ())
    if not isinstance(value, kinds):
        return None
    return (value.numel(),) if getattr(value, "is_nested", False) else tuple(value.shape) or (1,)


def places_of_largest(collection: Any) -> tuple[int, ...] | None:
    """The indices at which a loop that goes through it by index may take most. None if that cannot be known."""
    if shape := _shape_of(collection):
        is_of_sizes = len(shape) == 1 and "int" in str(collection.dtype) and not getattr(collection, "is_cuda", False)
        return (int(collection.argmax()),) if is_of_sizes and shape[0] else ()
    if isinstance(collection, Mapping | str | bytes | range):
        return ()
    if not isinstance(collection, Sequence):
        return None
    largest: dict[str, tuple[float, int]] = {}
    deadline = time.monotonic() + _SECONDS
    for index, element in enumerate(collection):
        found = measure(element)
        if found.is_opaque or time.monotonic() > deadline:
            return None
        for name, size in (found.sizes or found.numbers).items():
            if name not in largest or size > largest[name][0]:
                largest[name] = size, index
    return tuple(dict.fromkeys(index for _, index in sorted(largest.values(), reverse=True)))[:_MOST_PLACES]
