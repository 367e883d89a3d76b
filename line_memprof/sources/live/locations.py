"""Joins the ledger's lines to the watched code, so that each has its function, its source and its traffic."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from line_memprof.data.blocks import Origin
from line_memprof.data.places import line_key
from line_memprof.data.profile import FunctionKey, key_of
from line_memprof.data.recording import Location, Output, Path, Traffic, with_callers
from line_memprof.data.schema import Function, Place
from line_memprof.sources.live.listing import Lister
from line_memprof.tracing.code_objects import line_numbers
from line_memprof.tracing.compiled.follower import Follower, Step
from line_memprof.tracing.watchlist import WatchedCode

LedgerStruct = dict[str, Any]  # a structure of csrc/ledger/report.h, as Cython converts it

_EDITABLE = {
    Origin.MAKES_OPTIMIZER,
    Origin.MAKES_TRAINER,
    Origin.ADDS_HOOK,
    Origin.SETS_STREAM,
    Origin.MAKES_DDP,
    Origin.MAKES_FSDP,
}
_DEVICE_NAMES = [f"cuda:{index}" for index in range(128)]  # a large profile has each name a million times
_DTYPES = {
    "Float": "float32",
    "Half": "float16",
    "Double": "float64",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "ComplexHalf": "complex32",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}


def device_name(struct: LedgerStruct) -> str:
    return _DEVICE_NAMES[struct["device"]]


def dtype_name(scalar_type: str) -> str:
    return _DTYPES.get(scalar_type, scalar_type.lower())


class Locations:
    """Several of the ledger's lines are one location if their module was reloaded."""

    def __init__(
        self, report: LedgerStruct, watched: dict[int, WatchedCode], follower: Follower, owning: set[int]
    ) -> None:
        self.functions: dict[FunctionKey, Function] = {}
        self.all: list[Location] = []
        self.by_line_id: dict[int, int] = {}
        self._indexes: dict[tuple[FunctionKey, int], int] = {}
        self._lister = Lister()
        self._by_code: dict[int, Function] = {}
        compiled = set(follower.compiled)

        with_figures = report["lines"].functions_with_figures(owning)  # most watched code only runs at import
        for index, code in reversed(watched.items()):  # of a file's versions, the latest keeps the plain names
            if index in with_figures or ((code.named or index in compiled) and not report["abridged"]):
                lines = report["lines"].of_function(index)
                self._by_code[index] = self._add_function(code, lines, owning, index in compiled)
        for tensor in report["tensors"]:
            self.all[self.by_line_id[tensor["line"]]].outputs.append(_output(tensor))
        for location in self.all:
            if location.function["compiled"]:
                location.compiled, location.hits = True, None
        self._add_fusions(follower, self._by_code)

    def place_in(self, code_index: int, number: int | None) -> Place | None:
        """A line of watched code, if the profile has it. With no number, its first line that has figures."""
        if (function := self._by_code.get(code_index)) is None:
            return None
        start = function["source_start"]
        for one in [number] if number else range(start, start + len(function["source"])):
            at = self._indexes.get((key_of(function), one))
            if at is not None and (number or self.all[at].traffic):
                return self.all[at].place
        return None

    def _add_function(
        self, watched: WatchedCode, lines: dict[int, LedgerStruct], owning: set[int], is_compiled: bool
    ) -> Function:
        numbers = {line["number"] for line in lines.values()}
        function = self._merged(self._lister.describe(watched, numbers))
        for line_id, line in lines.items():
            if line["hits"] or line["usage"] or line_id in owning:
                # Python numbers a module's first instruction 0.
                at = self.by_line_id[line_id] = self._index_of(function, max(line["number"], 1))
                _add_line(self.all[at], line)
        if is_compiled:
            function["compiled"], body = True, line_numbers(watched.code)
            for number in body - {watched.code.co_firstlineno} or body:
                self._index_of(function, number)
        return function

    def _add_fusions(self, follower: Follower, functions: dict[int, Function]) -> None:
        def at(steps: Iterable[Step]) -> list[Location]:
            return [self.all[self._index_of(functions[index], line)] for index, line in steps if index in functions]

        for location in at(list(follower.fusable)):
            location.fused = not any(traffic.allocated for traffic in location.traffic.values())
        for step, others in list(follower.fused_with.items()):
            for location in at([step]):
                location.fused_with = sorted((other.place for other in at(list(others))), key=line_key)

    def _merged(self, function: Function) -> Function:
        """Two versions of a function add up unless the text was edited: then a number no longer means the same line."""
        name = function["name"]
        for version in itertools.count(1):
            known = self.functions.setdefault(key_of(function), function)
            if known is function:
                break
            is_same_text = all(old == new for old, new in zip(known["source"], function["source"], strict=False))
            if is_same_text or known["source_start"] != function["source_start"]:
                break
            function["name"] = f"{name} ({version} edit{'s' * (version > 1)} ago)"
        return known

    def _index_of(self, function: Function, number: int) -> int:
        index = self._indexes.setdefault((key_of(function), number), len(self.all))
        if index == len(self.all):
            self.all.append(Location(function, number))
        return index


def lines_that_own_or_lead_to_bytes(report: LedgerStruct, paths: list[Path], line_ids: list[int]) -> set[int]:
    """A line can record an autograd node, or be the one to edit, with no event of its own."""
    wanted = {one["path"] for one in report["landmarks"] if one["origin"] in _EDITABLE}
    wanted |= {one["path"] for one in report["pinned"] + report["outside"]}
    wanted |= {
        index
        for index, path in enumerate(paths)
        for one in path.holdings.values()
        if one.backward or one.live or one.at_peak
    }
    return {line_ids[index] for index in with_callers(paths, wanted) if index}


def _add_line(location: Location, line: LedgerStruct) -> None:
    location.hits = (location.hits or 0) + (line["hits"] if line["number"] > 0 else 0)
    for on_device in line["usage"]:
        usage, device = on_device["usage"], device_name(on_device)
        if before := location.traffic.get(device):
            usage = {name: size + getattr(before, name) for name, size in usage.items()} | {
                "peak": max(usage["peak"], before.peak or 0)
            }
        location.traffic[device] = Traffic(**usage)


def _output(tensor: LedgerStruct) -> Output:
    return Output(
        {
            "op": tensor["op"],
            "shape": tensor["shape"],
            "dtype": dtype_name(tensor["dtype"]),
            "bytes": tensor["bytes"],
            "device": device_name(tensor),
            "input_dtype": dtype_name(tensor["input_dtype"]) or None,
        },
        tensor["is_upcast"],
    )
