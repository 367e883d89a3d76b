"""For edits that come in strengths: finds the mildest forms with which a set still fits.

Memory is taken to fall in line with an edit's strength. That only chooses which forms to run.
"""

from __future__ import annotations

from line_memprof.analysis import verdict
from line_memprof.editing.edits import Edit
from line_memprof.planning.advice.trying import Edits, Trials

_MOST_TRIES = 2  # to make one edit milder
_SPARE = 0.05  # of the card. A desktop on it, or a longer row, can take that much
_ROOM_FOR_CACHE = 1.08  # beside the allocated peak


def strongest(trials: Trials, edit: Edit) -> Edit:
    forms = trials.family_of(edit).forms
    return forms[-1] if forms and forms[-1].strength > edit.strength else edit


def strengthened(trials: Trials, edits: Edits) -> Edits:
    """Until they fit, or are all at their strongest. The least harmful goes first."""
    for edit in sorted(trials.sorted(edits), key=lambda edit: edit.kind.harm):
        others = edits - {edit}
        while strongest(trials, edit) is not edit and trials.works(edits) and not trials.are_enough(edits):
            now, room = trials.outcome(edits).peak, _room(trials, edits) / _ROOM_FOR_CACHE
            needed = _strength_for(room, (0, trials.outcome(others).peak), (edit.strength, now))
            stronger = [form for form in trials.family_of(edit).forms if form.strength > edit.strength]
            edit = next((form for form in stronger if form.strength >= needed), stronger[-1])
            if not trials.works(others | {edit}):
                break
            edits = others | {edit}
    return edits


def softened(trials: Trials, edits: Edits) -> Edits:
    """A milder form has to fit with room to spare, and without the allocator giving back its cache."""
    for edit in sorted(trials.sorted(edits), key=lambda edit: edit.kind.harm, reverse=True):
        others, room = edits - {edit}, _room(trials, edits)
        milder = [form for form in trials.family_of(edit).forms if form.strength < edit.strength]
        if not milder or trials.outcome(edits).peak_reserved > room or not trials.works(others):
            continue
        too_mild = 0.0, trials.outcome(others).peak_reserved
        for _ in range(_MOST_TRIES):
            needed = _strength_for(room, too_mild, (edit.strength, trials.outcome(edits).peak_reserved))
            form = next(
                (form for form in milder if too_mild[0] < form.strength < edit.strength and form.strength >= needed),
                None,
            )
            if form is None or not trials.works(others | {form}):
                break
            if (reserved := trials.outcome(others | {form}).peak_reserved) > room:
                too_mild = form.strength, reserved
            else:
                edit, edits = form, others | {form}
    return edits


def _room(trials: Trials, edits: Edits) -> float:
    outcome, card = trials.outcome(edits), trials.job.card
    return outcome.room_on(card) - max(verdict.margin(card.capacity, outcome.possible_error), _SPARE * card.capacity)


def _strength_for(room: float, first: tuple[float, int], second: tuple[float, int]) -> float:
    """Each point is a strength, and the bytes at it."""
    fall = first[1] - second[1]
    return first[0] + (second[0] - first[0]) * (first[1] - room) / fall if fall > 0 else 1
