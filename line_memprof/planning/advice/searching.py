"""Decides which edits to try, and in what order: the likeliest and least harmful first, until there is a plan."""

from __future__ import annotations

from line_memprof.editing.edits import Edit, Harm, Proposal, Untried
from line_memprof.planning.advice import plan
from line_memprof.planning.advice.trying import NONE, Edits, Trials

_NOTABLE_CACHE = 1.03  # the reserve, over the peak


class EditSearch:
    """Its lists are right at any time, so they can be reported after an interruption."""

    def __init__(self, trials: Trials, edits: list[Edit], pointed_at: list[Proposal]) -> None:
        self._trials, self._pointed_at = trials, pointed_at
        self._for_reserve = [edit for edit in edits if edit.kind.is_for_reserve]
        self.waiting = list(edits)
        self.working: list[Edit] = []
        self.unusable: list[Untried] = []

    def run(self, *, has_card: bool, tries_all: bool) -> Edits:
        trials = self._trials
        is_short_of_room = has_card and not trials.are_enough(NONE)
        if not tries_all:
            self.waiting = [edit for edit in self.waiting if self._can_matter(edit, is_short_of_room)]
        if tries_all or not is_short_of_room:
            self._try(self.waiting)
        if has_card:
            return self._until_it_fits()
        exact = [edit for edit in self.working if not trials.effects(frozenset([edit]))]
        return plan.lowest(trials, exact, at_any_cost=False)

    def _until_it_fits(self) -> Edits:
        trials = self._trials
        self.waiting = [edit for edit in self.waiting if edit not in self._for_reserve]
        self._try([edit for edit in self.waiting if edit in self._pointed_at and not edit.kind.harm])
        free = [edit for edit in self.working if trials.price(frozenset([edit])) == (Harm.NONE, 0)]
        if (found := plan.cheapest_that_fits(trials, free, self._for_reserve)) is not None:
            return found
        for harm in Harm:
            self._try([edit for edit in self.waiting if edit.kind.harm == harm])
            allowed = [edit for edit in self.working if trials.harm(frozenset([edit])) <= harm]
            if (found := plan.cheapest_that_fits(trials, allowed, self._for_reserve)) is not None:
                return found
        return plan.lowest(trials, self.working, at_any_cost=True)

    def _try(self, edits: list[Edit]) -> None:
        settled = self._trials.settle(edits)
        self.waiting = [edit for edit in self.waiting if edit not in edits]
        self.working += [edit for edit in settled if isinstance(edit, Edit) and not edit.kind.is_for_reserve]
        self.unusable += [proposal for proposal in settled if isinstance(proposal, Untried)]

    def _can_matter(self, edit: Edit, is_short_of_room: bool) -> bool:
        """Not if the only phases that it can lower never run, or fit already."""
        baseline = self._trials.outcome(NONE)
        if edit.kind.is_for_reserve:
            return baseline.peak_reserved >= _NOTABLE_CACHE * baseline.peak
        room = baseline.room_on(self._trials.job.card) - (baseline.peak_reserved - baseline.peak)
        least = max(min(room, baseline.peak), 1) if is_short_of_room else 1
        return not edit.kind.phases or any(baseline.phases.get(phase, 0) >= least for phase in edit.kind.phases)
