"""An edit is a set of changes that a trial can prove."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from line_memprof.data.calls import Call
from line_memprof.editing.changes import Change


class Harm(enum.IntEnum):
    """To a job's results. A plan takes an edit of a later class only if the earlier ones are not enough."""

    NONE = 0
    SLIGHT = enum.auto()  # such as other random numbers
    SMALLER_BATCH = enum.auto()
    LOWER_PRECISION = enum.auto()
    OTHER_OPTIMIZER = enum.auto()
    APPROXIMATION = enum.auto()


@dataclass(frozen=True)
class EditKind:
    name: str
    harm: Harm = Harm.NONE
    effect: str | None = None  # what that harm is
    group: str | None = None  # of edits that exclude each other
    phases: tuple[str, ...] = ()  # the only ones whose peaks it can lower, if there are such
    drops_values: bool = False  # it does away with a graph or an output that the job is thought never to use
    keeps_operators: bool = False  # it should change where memory is, and not what is computed
    reshapes_weights: bool = False  # so an optimizer has another number of them
    is_for_reserve: bool = False  # it lowers what is reserved, and not the peak

    def with_effect(self, effect: str, harm: Harm = Harm.SLIGHT) -> EditKind:
        return dataclasses.replace(self, effect=effect, harm=harm)


@dataclass(frozen=True)
class Untried:
    """A remedy that applies, but that cannot be made here."""

    kind: EditKind
    option: str
    reason: str


@dataclass(frozen=True, eq=False)
class Edit:
    kind: EditKind
    changes: tuple[Change, ...]
    option: str = ""  # what it sets, in a few words
    took_effect: Callable[[list[Call]], bool] = lambda calls: True  # given the calls of a trial that had it
    otherwise: Edit | None = None  # the same options, set in the next most likely place
    forms: tuple[Edit, ...] = ()  # if it comes in strengths: all of them, from the mildest
    strength: float = 1  # the share of the strongest form's saving that this one should give


Proposal = Edit | Untried


def in_strengths(forms: Sequence[tuple[float, Proposal]], first: int = -1) -> Proposal:
    """One proposal for forms that are given from the mildest, each with its strength. `first` is the one to try."""
    edits = [dataclasses.replace(form, strength=strength) for strength, form in forms if isinstance(form, Edit)]
    if len(edits) < len(forms):
        return forms[first][1]
    others = [(edit.strength, edit.otherwise) for edit in edits if edit.otherwise]
    otherwise = in_strengths(others, first) if len(others) == len(edits) else edits[first].otherwise
    assert not isinstance(otherwise, Untried)
    return dataclasses.replace(edits[first], forms=tuple(edits), otherwise=otherwise)
