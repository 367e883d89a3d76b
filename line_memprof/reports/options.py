"""What a report shows."""

from __future__ import annotations

from dataclasses import dataclass

from line_memprof.sizes import MB, Unit


@dataclass(frozen=True)
class Options:
    unit: Unit = MB
    columns: tuple[str, ...] = ()
    strip_zeros: bool = False
    details: bool = True
    summarize: bool = False
    sort: str | None = None
    ascending: bool = False
    top: int | None = None
