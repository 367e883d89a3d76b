"""Reads and writes sizes as people type them."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class Unit:
    name: str
    bytes: float

    def number(self, size: float) -> str:
        """Never "0.000" for a size that is not zero."""
        value = size / self.bytes
        if self.bytes == 1 and value == int(value):
            return str(int(value))
        return f"{value:.0e}" if 0 < abs(value) < 0.0005 else f"{value:.3f}"

    def text(self, size: float | None) -> str:
        return "unknown" if size is None else f"{self.number(size)} {self.name}"


_UNITS = [
    Unit("B", 1),
    *(Unit(f"{prefix}B", 1000**power) for power, prefix in enumerate("kMGT", start=1)),
    *(Unit(f"{prefix}iB", 1024**power) for power, prefix in enumerate("KMGT", start=1)),
]
_BY_NAME = {name: unit for unit in _UNITS for name in (unit.name.lower(), unit.name.lower()[:-1])}
_BY_NAME |= {"byte": _UNITS[0], "bytes": _UNITS[0]}
MB = _BY_NAME["mb"]
_SIZE = re.compile(r"\s*\+?((?:[1-9]\d{0,2}(?:,\d{3}){2,}|\d+(?:_\d+)*\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?)\s*([a-z]*)\s*")
_WRITTEN_SIZE = re.compile(r"(?P<number>\d+\.(?P<decimals>\d+)) (?P<unit>[kMG]B)\b(?: \([\d.]+ [MG]iB\))?")


def parse_size(size: str | float) -> int:
    """Bytes, from `2GB`, `1.5 gib`, `512M` or a plain number. "1,500 MB" is refused: its comma has two readings."""
    found = _SIZE.fullmatch(str(size).lower())
    if found is None or found[2] not in _BY_NAME:
        raise ValueError(f"{size!r} is not a size. Write it like 2GB, 1.5 GiB or 500MB, with a point for decimals.")
    return round(Fraction(re.sub("[,_]", "", found[1])) * int(_BY_NAME[found[2]].bytes))


def parse_unit(unit: str | float | None) -> Unit:
    """A unit's name, or its number of bytes, as line_profiler takes a number of seconds."""
    if unit is None:
        return MB
    if (name := str(unit).strip().lower()) and name in _BY_NAME:
        return _BY_NAME[name]
    try:
        size = float(unit) if isinstance(unit, int | float) else parse_size(unit)
    except ValueError:
        size = 0
    if not 1 <= size < math.inf:
        names = ", ".join(known.name for known in _UNITS)
        raise ValueError(f"{unit!r} is not a unit of memory. Use one of {names}, or a number of bytes such as 1e6.")
    return next((known for known in _UNITS if known.bytes == size), Unit(f"x {size:g} B", size))


def readable(size: float | None) -> str:
    """A size for use in a sentence."""
    if size is None:
        return "unknown"
    unit = next((_BY_NAME[name] for name in ("gb", "mb", "kb") if abs(size) >= _BY_NAME[name].bytes), None)
    return f"{size / unit.bytes:.{2 if unit.name == 'GB' else 1}f} {unit.name}" if unit else f"{size:.0f} B"


def in_both_units(size: int) -> str:
    """Also as torch's messages and cards' names have it, which is in powers of two."""
    unit = _BY_NAME["gib" if size > 2**30 else "mib"]
    return f"{readable(size)} ({size / unit.bytes:.2f} {unit.name})" if size > 2**20 else readable(size)


def restated(sentence: str, unit: Unit | None) -> str:
    """Gives the sizes that `readable` has written in a sentence in another unit, to no more digits than they had."""
    if unit is None:
        return sentence

    def convert(found: re.Match[str]) -> str:
        scale = _BY_NAME[found["unit"].lower()].bytes / unit.bytes
        digits = len(found["decimals"]) - math.floor(math.log10(scale) + 0.5)
        return f"{round(float(found['number']) * scale, digits):.{max(digits, 0)}f} {unit.name}"

    return _WRITTEN_SIZE.sub(convert, sentence)


def shape_text(shape: list[int]) -> str:
    return f"[{','.join(map(str, shape))}]"
