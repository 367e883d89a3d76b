"""Sentences that `fit` and `advise` share: whether a trial fits, what it did not reach, and its worst moment."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from line_memprof import origins
from line_memprof.data.places import bare_place, short_place
from line_memprof.dry_run.cards import Card, option_name
from line_memprof.planning.outcome import Outcome
from line_memprof.reports import moment, serving
from line_memprof.sizes import readable

_PLACES_SHOWN = 3
_REASONS = {
    "stopped": "the loop at {place} was stopped early",
    "later": "{place} was not reached",
    "sampled": "the data at {place} could only be sampled, and a larger batch may come",
    "changes": "the passes of the loop at {place} keep changing in size, and only some were run",
    "waits": "the loop at {place} waits for something that could not be brought forward",
    "branch": "the call at {place} was not reached",
    "failed": "what follows {place} was not reached, since the shortened job failed there ({error})",
}


def card_text(card: Card) -> str:
    return f"{option_name(card)} ({readable(card.capacity)} = {card.capacity / 2**30:.2f} GiB)"


def outcome_text(outcome: Outcome) -> str:
    if outcome.error:
        return f"failed: {outcome.error}"
    if outcome.engine and outcome.is_serving and not outcome.ran_out:
        return f"its cache holds {serving.holding(outcome.engine.document['serving'])}"
    return "out of memory" if outcome.ran_out else f"peak {readable(outcome.peak)}"


def coverage_keys(outcome: Outcome) -> dict[str, Any]:
    return {"complete": outcome.is_complete, "not_reached": list(map(bare_place, outcome.not_reached))}


def doubt(outcome: Outcome, card: Card | None) -> str | None:
    """Why a run that stayed within the card earns no plain yes. It follows a colon."""
    if outcome.is_lower_bound:
        return "a dry run cannot work out every size, so the job may need much more"
    if not (outcome.is_complete or outcome.asks_about_steps):
        reasons = [
            _REASONS[place["reason"]].format(place=short_place(place), error=outcome.late_error)
            for place in outcome.not_reached
        ] or [f"the shortened job failed ({outcome.late_error})"]
        return "; ".join(reasons[:_PLACES_SHOWN]) + f"; and {len(reasons) - _PLACES_SHOWN} more" * (
            len(reasons) > _PLACES_SHOWN
        )
    if card and outcome.may_fail_on(card) and outcome.peak <= outcome.room_on(card):
        taker = "NCCL between ranks" if outcome.possible_error["outside"] else "cuDNN's workspaces"
        return f"{taker} can take more than the {readable(outcome.room_on(card) - outcome.peak)} that is left"
    return None


def headroom_text(card: Card, outcome: Outcome) -> str:
    headroom = max(outcome.room_on(card) - outcome.peak_reserved, 0)
    return f"with {readable(headroom)} of headroom" + ", which is too close to call" * outcome.is_close_on(card)


def on_card(card: Card, outcome: Outcome) -> str:
    """For a run that stayed within the card."""
    if reason := doubt(outcome, card):
        return f"Not known whether it fits on {card_text(card)}: {reason}."
    return f"It runs on {card_text(card)}, {headroom_text(card, outcome)}."


def running_out(card: Card, outcome: Outcome) -> str:
    """When the job would first go past the card, if the run shows that. It follows `memory runs out`."""
    room, timeline = outcome.room_on(card), outcome.device.get("timeline")
    if timeline and "steps" in timeline:
        for (_, allocated, _, _), step, phase in zip(
            timeline["points"], timeline["steps"], timeline["phases"], strict=True
        ):
            if allocated > room and not _projected_count(outcome, room, before=outcome.step_in_job(step)):
                return " " + moment.when(phase, outcome.step_in_job(step))
    if outcome.projection and (count := _projected_count(outcome, room)):
        return f" at about {'step' if outcome.projection['is_training'] else 'pass'} {count:,}"
    return ""


def _projected_count(outcome: Outcome, room: int, before: int | None = None) -> int | None:
    projection = outcome.projection
    if projection is None or (before is not None and not projection["is_training"]):
        return None
    for (start, low), (end, high) in pairwise(projection["points"]):
        if low <= room < high:
            count = start + round((end - start) * (room - low) / (high - low))
            return count if before is None or count < before else None
    return None


def worst_moment(outcome: Outcome) -> list[str]:
    sentences, device = [], outcome.device
    if projection := outcome.projection:
        sentences.append(
            f"Each pass of the loop at {short_place(projection['loop'])} adds "
            f"{readable(projection['bytes_per_pass'])}, so the skipped passes count for "
            f"{readable(projection['extra'])} of the peak."
        )
    elif "peak_phase" in device:
        own = [place for place in device["peak_stack"] if origins.is_users(place["file"])]
        when = moment.when(device["peak_phase"], outcome.step_in_job(device["peak_step"]))
        sentences.append(f"The peak is {when}{f', at {short_place(own[-1])}' if own else ''}.")
    if outcome.largest_batch:
        sentences.append(f"The data's largest batch is {outcome.largest_batch}.")
    return sentences
