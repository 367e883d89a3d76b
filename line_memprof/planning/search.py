"""Finds the most demanding value that fits a card, in a few runs.

Runs with no limit come first, and give curves. A job surely runs while its reserve fits, and surely fails once its
allocated peak does not. Between the two, the allocator gives back its cache and may or may not get by, so the remaining
runs halve that stretch on the card itself.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

from line_memprof.dry_run.cards import Card
from line_memprof.planning import curve
from line_memprof.planning.outcome import Outcome

MOST_RUNS = 8
_MOST_EXPLORING = 4
_LONGEST_LEAP = 64  # a square term may be too small to see so far
_NEAR = 1.15
_PRECISION = 0.03
_RETREATS = (0, 0, 0.05, 0.1, 0.3)  # from the lowest failure, by the number of failures
_SMOOTH_PHASES = ("forward", "inference", "setup")  # their peaks are at one place, whatever the size


@dataclass(frozen=True)
class Axis:
    """The values in order of need. A position is a value, or its negative where more of it takes less memory."""

    low: int
    high: int
    first: int
    factor: int  # between the first value and the second

    @classmethod
    def of_sizes(cls, low: int, high: int, usual: int | None = None) -> Axis:
        return cls(low, high, min(max(usual or 2, low), high), 2 if usual else 8)  # batch norm refuses a batch of one

    @classmethod
    def of_ranks(cls, low: int, high: int) -> Axis:
        return cls(-high, -low, -min(max(8, low), high), 4)

    def second(self, *, is_higher: bool) -> int:
        larger, smaller = self.first * self.factor, int(self.first / self.factor)
        higher, lower = (larger, smaller) if self.first > 0 else (smaller, larger)
        higher, lower = min(higher, self.high), max(lower, self.low)
        return higher if lower == self.first or (is_higher and higher != self.first) else lower


def size_at(position: int) -> float:
    return position if position > 0 else -1 / position


def _are_near(position: int, other: int) -> bool:
    return 1 / _NEAR <= size_at(position) / size_at(other) <= _NEAR


def _safe_room(outcome: Outcome, card: Card) -> int:
    """The answer is at the very edge, so it leaves room for what NCCL may take between real ranks."""
    return outcome.room_on(card) - outcome.possible_error["outside"]


@dataclass(frozen=True)
class Trial:
    position: int
    is_limited: bool
    outcome: Outcome
    is_expandable: bool = False

    @property
    def value(self) -> int:
        return abs(self.position)

    def fits(self, card: Card) -> bool | None:
        """None if this run cannot tell."""
        if not self.outcome.is_measured:
            return False if self.outcome.ran_out else None
        room = _safe_room(self.outcome, card)
        if self.outcome.peak > room:
            return False
        return True if self.is_limited or self.outcome.peak_reserved <= room else None


class Search:
    def __init__(self, axis: Axis, card: Card, run: Callable[[int, bool, bool], Outcome]) -> None:
        """`run` takes a value, whether the card's limit holds, and whether to use expandable segments."""
        self.axis, self.card, self._run = axis, card, run
        self.trials: list[Trial] = []
        self.with_expandable: Trial | None = None
        self.was_interrupted = False

    def run(self) -> None:
        self._explore()
        while self._runs_left() and (position := self._next()) is not None:
            self._try(position, is_limited=True)
        if (failed := self.failed) and len(self.trials) < MOST_RUNS and self._may_expand():
            self.with_expandable = Trial(failed.position, True, self._run(failed.value, True, True), True)

    # What is known

    @property
    def measured(self) -> dict[int, Outcome]:
        return {one.position: one.outcome for one in self.trials if one.outcome.is_measured}

    @property
    def best(self) -> Trial | None:
        """A run on the card counts before one with no limit, since a program may look at the card's size."""
        refuted = {one.position for one in self.trials if one.is_limited and not one.outcome.is_measured}
        fitting = [one for one in self.trials if one.fits(self.card) and one.position not in refuted]
        return max(fitting, key=lambda one: (one.position, one.is_limited), default=None)

    @property
    def failed(self) -> Trial | None:
        """The next one that ran out of memory on the card."""
        failures = [one for one in self._beyond_best() if one.is_limited and one.outcome.ran_out]
        return min(failures, key=lambda one: one.position, default=None)

    @property
    def is_flat(self) -> bool:
        """Whether the two most demanding values took the same memory."""
        last = [self.measured[position].phases for position in sorted(self.measured)[-2:]]
        return len(last) == 2 and all(size <= last[0].get(phase, 0) for phase, size in last[1].items())

    def terms(self, position: int) -> curve.Terms | None:
        """For the reader. Between close sizes the allocator's rounding outweighs the slope, so those are skipped."""
        peaks: dict[int, int] = {}
        for at in sorted(self.measured, key=lambda at: abs(at - position)):
            if not any(_are_near(at, other) for other in peaks):
                peaks[at] = self.measured[at].peak
        terms = self._terms_of(peaks, position) if len(peaks) > 1 else None
        return terms if terms and terms.fixed >= 0 else None

    @property
    def most_conceivable(self) -> int:
        """The last position whose allocated peak is expected to fit."""
        phases = {phase for one in self.measured.values() for phase in one.phases}
        return min(self._last_within(self._of_phase(phase)) for phase in phases)

    def _beyond_best(self) -> list[Trial]:
        best = self.best
        return [one for one in self.trials if best is None or one.position > best.position]

    def _of_phase(self, phase: str) -> dict[int, int]:
        peaks = {at: outcome.phases.get(phase) for at, outcome in self.measured.items()}
        return {at: peak for at, peak in peaks.items() if peak is not None}

    def _terms_of(self, points: dict[int, int], position: int) -> curve.Terms:
        def by_size(points: dict[int, int]) -> dict[float, int]:
            return {size_at(at): size for at, size in points.items()}

        shapes = (curve.shape_of(by_size(self._of_phase(phase))) for phase in _SMOOTH_PHASES if position > 0)
        return curve.terms_near(by_size(points), size_at(position), next(filter(None, shapes), None))

    def _last_within(self, points: dict[int, int]) -> int:
        room = min(_safe_room(one, self.card) for one in self.measured.values())
        positions = range(self.axis.low, self.axis.high + 1)
        count = bisect_right(positions, float(room), key=lambda at: self._terms_of(points, at).at(size_at(at)))
        return self.axis.low + count - 1

    # Choosing runs

    def _try(self, position: int, *, is_limited: bool) -> None:
        self.trials.append(Trial(position, is_limited, self._run(abs(position), is_limited, False)))

    def _explore(self) -> None:
        self._try(self.axis.first, is_limited=False)
        if self.axis.low < self.axis.high:
            self._try(self.axis.second(is_higher=self.trials[0].fits(self.card) is not False), is_limited=False)
        if not self.measured:
            self.trials[0].outcome.require_measured()
        while len(self.trials) < _MOST_EXPLORING:
            farthest = max(self.measured)
            target = min(self.most_conceivable, self._ceiling() - 1, abs(farthest) * _LONGEST_LEAP)
            target = self._acceptable(target)
            is_near = any(_are_near(at, target or at) for at in self.measured)
            if target < self.axis.low or is_near or any(one.position == target for one in self.trials):
                return
            self._try(target, is_limited=False)

    def _stride(self) -> int:
        """After a failure that is not about memory, values may have to be multiples of something."""
        return math.gcd(*self.measured) if any(one.outcome.error for one in self.trials) else 1

    def _acceptable(self, position: int) -> int:
        """The nearest less demanding position that the program is likely to accept."""
        if position < 0 and any(one.outcome.error for one in self.trials):
            return -(1 << (-position - 1).bit_length())
        return position - position % self._stride() if position > 0 else position

    def _ceiling(self) -> int:
        """The first position that is known not to run."""
        stops = [
            one.position
            for one in self._beyond_best()
            if one.outcome.ran_out
            or (
                one.outcome.error
                and one.position > max(self.measured)
                and one.position == self._acceptable(one.position)
            )
        ]
        return min(stops, default=self.axis.high + 1)

    def _may_expand(self) -> bool:
        """Whether the value that fails may be failing for fragmentation alone."""
        failed = self.failed
        return failed is not None and failed.position <= self.most_conceivable

    def _runs_left(self) -> int:
        """One is kept for expandable segments, unless the answer is still too far from the value that fails."""
        best, failed, left = self.best, self.failed, MOST_RUNS - len(self.trials)
        gap = failed.position - best.position - 1 if best and failed else math.inf
        is_close = best is not None and gap <= max(_PRECISION * best.value, 1) * 2 ** (left - 1)
        return left - (left > 0 and is_close and self._may_expand())

    def _surely_fitting(self, ceiling: int) -> int:
        """The last position whose reserve is expected to fit. Each failure makes that curve less trusted."""
        unlimited = (one for one in self.trials if not one.is_limited and one.outcome.is_measured)
        expected = self._last_within({one.position: one.outcome.peak_reserved for one in unlimited})
        if expected >= ceiling and any(one.outcome.error for one in self.trials):
            return self.axis.low - 1  # memory says nothing about where such a failure begins
        failures = sum(one.outcome.ran_out for one in self.trials if one.is_limited)
        has_run = any(one.outcome.is_measured for one in self.trials if one.is_limited and one.position >= expected)
        retreat = 0 if has_run else _RETREATS[min(failures, len(_RETREATS) - 1)]
        return min(expected, ceiling - max(round(retreat * abs(ceiling)), 1))

    def _next(self) -> int | None:
        best, ceiling = self.best, self._ceiling()
        known = best.position if best else self.axis.low - 1
        safe = self._surely_fitting(ceiling)
        bottom, top = max(known, safe), min(ceiling - 1, self.most_conceivable)
        is_last = self._runs_left() == 1

        if self.is_flat and known == max(self.measured) and ceiling > self.axis.high:
            choices = [known]
        elif is_last and bottom - known > _PRECISION * abs(bottom):
            choices = [bottom]
        elif is_last and ceiling > self.axis.high:
            choices = [max(top, known) + 1, top]  # to find the line that fails
        elif top > bottom:
            choices = [(bottom + top + 1) // 2, top, bottom]
        else:
            overshoot = max(2 * (known - top), self._stride())
            choices = [bottom] * (bottom > known) + [min(known + overshoot, (known + ceiling + 1) // 2)]
        tried = {one.position for one in self.trials if one.is_limited or not one.outcome.is_measured}
        for position in (*map(self._acceptable, choices), known):
            if self.axis.low <= position < ceiling and position >= known and position not in tried:
                return position
        return None
