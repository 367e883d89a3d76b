"""Chooses the edits to make together. Savings do not add up, so each set that is considered is run."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from line_memprof.editing.edits import Edit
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


def usable(trials: Trials, edits: list[Edit]) -> list[Edit]:
    """Those that run. One that saves nothing alone stays, since it may once the peak has moved."""
    trials.run_all(frozenset([edit]) for edit in edits if not edit.kind.rung)
    working = [edit for edit in edits if not edit.kind.rung and trials.works(frozenset([edit]))]
    groups = {edit.kind.group for edit in working}
    return [edit for edit in edits if edit in working or (edit.kind.rung and edit.kind.group in groups)]


def lowest(trials: Trials, edits: list[Edit]) -> Edits:
    """The set with the lowest peak, without the edits that add nothing to it."""
    whole = _working_together(trials, edits)
    return _pruned(trials, whole, lambda rest: trials.works(rest) and not lowers_peak(trials, whole, than=rest))


def cheapest_that_fits(trials: Trials, edits: list[Edit]) -> Edits | None:
    if trials.fits(NONE):
        return NONE
    for price in sorted({_price(edit) for edit in edits}):
        alone = [frozenset([edit]) for edit in edits if _price(edit) == price and not edit.kind.rung]
        for single in sorted(alone, key=lambda single: trials.outcome(single).peak_reserved):
            if saves(trials, single) and trials.fits(single):
                return single
        whole = _working_together(trials, [edit for edit in edits if _price(edit) <= price])
        if trials.fits(whole):
            return _pruned(trials, whole, trials.fits)
    return None


def _price(edit: Edit) -> tuple[bool, int, int]:
    return not edit.kind.is_exact, edit.kind.price, edit.kind.rung


def _working_together(trials: Trials, edits: Iterable[Edit]) -> Edits:
    """Among alternatives, the costliest edit saves the most."""

    def strength(edit: Edit) -> tuple[int, int, int]:
        return edit.kind.price, edit.kind.rung, 0 if edit.kind.rung else -trials.outcome(frozenset([edit])).peak

    chosen = list({edit.kind.group or edit: edit for edit in sorted(edits, key=strength)}.values())
    if trials.works(frozenset(chosen)):
        return frozenset(chosen)
    together = NONE
    for edit in sorted(chosen, key=lambda edit: trials.outcome(frozenset([edit])).peak):
        together |= {edit} if trials.works(together | {edit}) else NONE
    return together


def _pruned(trials: Trials, edits: Edits, is_enough: Callable[[Edits], bool]) -> Edits:
    helpful = frozenset(edit for edit in edits if edit.kind.rung or lowers_peak(trials, frozenset([edit])))
    if helpful != edits and is_enough(helpful):
        edits = helpful
    for edit in sorted(trials.sorted(edits), key=_price, reverse=True):
        if is_enough(edits - {edit}):
            edits -= {edit}
    return edits
