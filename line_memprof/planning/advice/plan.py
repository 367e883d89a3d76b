"""Chooses the edits to make together. Savings do not add up, so each set that is considered is run."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from line_memprof.editing.edits import Edit
from line_memprof.planning.advice import strengths
from line_memprof.planning.advice.trying import NONE, Edits, Trials

_LEAST_SAVING, _LEAST_SAVING_OF_RESERVE = 0.005, 0.03


def lowers_peak(trials: Trials, edits: Edits, than: Edits = NONE) -> bool:
    return trials.works(edits) and trials.outcome(edits).peak <= (1 - _LEAST_SAVING) * trials.outcome(than).peak


def saves(trials: Trials, edits: Edits) -> bool:
    before, after = trials.outcome(NONE), trials.outcome(edits)
    lowers_reserve = after.peak_reserved <= (1 - _LEAST_SAVING_OF_RESERVE) * before.peak_reserved
    return lowers_peak(trials, edits) or (
        trials.works(edits) and lowers_reserve and after.peak <= (1 + _LEAST_SAVING) * before.peak
    )


def lowest(trials: Trials, edits: list[Edit], *, at_any_cost: bool) -> Edits:
    """The set with the lowest peak, without the edits that add nothing to it."""
    whole = _working_together(trials, edits)
    if at_any_cost and trials.works(at_strongest := frozenset(strengths.strongest(trials, edit) for edit in whole)):
        whole = at_strongest
    return _pruned(trials, whole, lambda rest: trials.works(rest) and not lowers_peak(trials, whole, than=rest))


def cheapest_that_fits(trials: Trials, edits: list[Edit], for_reserve: list[Edit]) -> Edits | None:
    """Each of `edits` has been tried alone. One of `for_reserve` is added only where the peak itself would fit."""
    prices = {edit: trials.price(frozenset([edit])) for edit in edits}

    def fitted(chosen: Edits) -> Edits | None:
        if trials.are_enough(chosen):
            return chosen
        if trials.works(chosen) and trials.outcome(chosen).peak <= trials.outcome(chosen).room_on(trials.job.card):
            return next((chosen | {edit} for edit in for_reserve if trials.are_enough(chosen | {edit})), None)
        return None

    if (unedited := fitted(NONE)) is not None:
        return unedited
    for price in sorted(set(prices.values())):
        allowed = [edit for edit in edits if prices[edit] <= price]
        alone = [frozenset([edit]) for edit in allowed if prices[edit] == price and saves(trials, frozenset([edit]))]
        single = next(filter(trials.are_enough, sorted(alone, key=lambda one: trials.outcome(one).peak_reserved)), None)
        if single:
            return _cheapened(trials, single, [edit for edit in allowed if prices[edit] < price])
        is_last_of_its_harm = not any(other[0] == price[0] and other > price for other in prices.values())
        if is_last_of_its_harm or _may_fit_together(trials, allowed):
            whole = _working_together(trials, allowed)
            if found := fitted(whole) or fitted(strengths.strengthened(trials, whole)):
                return strengths.softened(trials, _pruned(trials, found, trials.are_enough))
    return None


def best_so_far(trials: Trials, *, has_card: bool) -> Edits:
    """From the trials that have ended, for a search that was interrupted."""
    sets = [edits for edits, is_limited in list(trials.outcomes) if not is_limited and trials.works(edits)]
    if has_card and (fitting := [edits for edits in sets if trials.is_known_to_fit(edits)]):
        return min(fitting, key=lambda edits: (trials.price(edits), len(edits)))
    allowed = [edits for edits in sets if (has_card or not trials.effects(edits)) and lowers_peak(trials, edits)]
    return min(allowed, key=lambda edits: trials.outcome(edits).peak, default=NONE)


def _cheapened(trials: Trials, single: Edits, cheaper: list[Edit]) -> Edits:
    """With cheaper edits beside it, a milder form of this one may do."""
    alone, (edit,) = strengths.softened(trials, single), single
    helpers = [one for one in cheaper if one.kind.group != edit.kind.group and lowers_peak(trials, frozenset([one]))]
    if not (helpers and edit.forms and trials.price(alone)[1]):
        return alone
    helped = _working_together(trials, [*helpers, edit])
    if not trials.are_enough(helped):
        return alone
    helped = strengths.softened(trials, helped)
    is_milder = not helped & (alone | single)  # else the helpers would be edits that the job does not need
    return min(alone, helped, key=trials.price) if is_milder else alone


def _may_fit_together(trials: Trials, edits: list[Edit]) -> bool:
    """By the sum of what each would save at its strongest, in each phase."""
    baseline = trials.outcome(NONE)

    def saving(edit: Edit, phase: str) -> float:
        return max(baseline.phases[phase] - trials.outcome(frozenset([edit])).phases.get(phase, 0), 0) / edit.strength

    room = baseline.room_on(trials.job.card)
    return all(peak - sum(saving(edit, phase) for edit in edits) <= room for phase, peak in baseline.phases.items())


def _working_together(trials: Trials, edits: Iterable[Edit]) -> Edits:
    """Of edits that exclude each other, it takes the one that saves most."""
    by_saving = sorted(edits, key=lambda edit: (-trials.outcome(frozenset([edit])).peak, edit.kind.harm))
    chosen = list({edit.kind.group or edit: edit for edit in by_saving}.values())
    if trials.works(frozenset(chosen)):
        return frozenset(chosen)
    together = NONE
    for edit in sorted(chosen, key=by_saving.index, reverse=True):
        together |= {edit} if trials.works(together | {edit}) else NONE
    return together


def _pruned(trials: Trials, edits: Edits, is_enough: Callable[[Edits], bool]) -> Edits:
    def alone(edit: Edit) -> Edits:
        return NONE if edit.kind.is_for_reserve else frozenset([trials.family_of(edit)])

    helpful = frozenset(edit for edit in edits if lowers_peak(trials, alone(edit)))
    if helpful != edits and is_enough(helpful):
        edits = helpful
    for edit in sorted(trials.sorted(edits), key=lambda edit: trials.price(alone(edit)), reverse=True):
        if is_enough(edits - {edit}):
            edits -= {edit}
    return edits
