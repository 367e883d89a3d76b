"""An edit is a set of changes that a trial can prove, together with what it costs."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from line_memprof.editing.changes import Change


class Price(enum.IntEnum):
    """A plan takes an edit from a costlier class only if the cheaper ones are not enough."""

    FREE = 0
    SOME_TIME = enum.auto()
    MORE_COMPUTE = enum.auto()
    SMALLER_BATCH = enum.auto()
    LOWER_PRECISION = enum.auto()
    OTHER_OPTIMIZER = enum.auto()


@dataclass(frozen=True)
class EditKind:
    name: str
    cost: str
    price: Price = Price.FREE
    is_exact: bool = True  # it leaves results as they were, rounding aside
    group: str | None = None  # of edits that exclude each other
    rung: int = 0  # a stronger form of the same edit is tried only if the one before is not enough


@dataclass(frozen=True)
class Untried:
    """An option that would have to be set somewhere else than in source that can be edited."""

    kind: EditKind
    option: str
    reason: str


@dataclass(frozen=True, eq=False)
class Edit:
    kind: EditKind
    changes: tuple[Change, ...]


Proposal = Edit | Untried
