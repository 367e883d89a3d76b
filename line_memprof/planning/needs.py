"""What a job needs when nothing limits it, and the cards that hold it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from line_memprof.analysis.verdict import CLOSE_SHARE
from line_memprof.dry_run.cards import CARDS, Card, option_name
from line_memprof.planning.trial import Outcome
from line_memprof.sizes import readable

LOWER_BOUND = "The dry run could not work out every size, so a real run may need much more."


@dataclass(frozen=True)
class Answer:
    document: dict[str, Any]
    sentences: list[str]
    is_hopeless: bool


def card_text(card: Card) -> str:
    return f"{option_name(card)} ({readable(card.capacity)})"


def fits_on(card: Card, unlimited: Outcome, run_on_card: Callable[[], Outcome]) -> bool:
    """Where only the reserve is too large, the allocator may get by with less cache. So that is tried."""
    room = unlimited.room_on(card)
    return unlimited.peak_reserved <= room or (unlimited.peak <= room and run_on_card().is_complete)


def answer(card: Card | None, run: Callable[[bool], Outcome]) -> Answer:
    """`run` takes whether the card's limit holds."""
    whole = run(False).require_complete()
    needs, outcomes = whole.peak_reserved + whole.outside, [whole]
    by_size = sorted(CARDS, key=lambda name: CARDS[name].capacity)
    holding = [name for name in by_size if whole.room_on(CARDS[name]) - whole.peak_reserved >= _margin(CARDS[name])]
    close = [name for name in by_size if name not in holding and whole.peak <= whole.room_on(CARDS[name])]

    def run_on_card() -> Outcome:
        outcomes.append(run(True))
        return outcomes[-1]

    fits = fits_on(card, whole, run_on_card) if card else bool(holding or close)
    sentences = [
        f"It needs {'at least ' * whole.is_lower_bound}{readable(needs)}: {readable(whole.peak)} allocated at the "
        f"peak, {readable(whole.peak_reserved - whole.peak)} more in torch's cache, and {readable(whole.outside)} "
        "outside the allocator."
    ]
    if card:
        sentences.append(_on_card(card, fits, outcomes[-1]))
    if holding:
        opening = "Cards that may hold it" if whole.is_lower_bound else "Cards that hold it"
        sentences.append(f"{opening}: {', '.join(holding)}.")
    if close:
        sentences.append(f"Too close to call: {', '.join(close)}. Name one with --gpu to try it.")
    if not (holding or close):
        sentences.append("No one card holds it. For a job that shards, `memprof fit --world-size {}` gives how many.")
    is_sure = not whole.is_lower_bound and (card is not None or bool(holding))
    document = {
        "answer": None,
        "fits": fits if is_sure or not fits else None,
        "needs": needs,
        "cards": holding,
        "lower_bound": whole.is_lower_bound,
        "trials": [
            {"value": None, "fits": fits if card else None, "peak": one.peak, "peak_reserved": one.peak_reserved}
            for one in outcomes
        ],
        "warnings": whole.warnings,
    }
    return Answer(document, sentences, not fits)


def _margin(card: Card) -> float:
    return CLOSE_SHARE * card.capacity


def headroom_text(card: Card, outcome: Outcome) -> str:
    headroom = max(outcome.room_on(card) - outcome.peak_reserved, 0)
    return f"with {readable(headroom)} of headroom" + ", which is too close to call" * (headroom < _margin(card))


def _on_card(card: Card, fits: bool, outcome: Outcome) -> str:
    if not fits:
        return f"It does not fit on {card_text(card)}. `memprof advise` finds edits that lower it."
    if outcome.is_lower_bound:
        return f"So it is not known whether {card_text(card)} holds it."
    return f"It runs on {card_text(card)}, {headroom_text(card, outcome)}."
