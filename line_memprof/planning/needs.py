"""What a job needs when nothing limits it, and the cards that hold it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from line_memprof.dry_run.cards import CARDS, Card
from line_memprof.planning import wording
from line_memprof.planning.outcome import Outcome
from line_memprof.reports import serving
from line_memprof.sizes import readable


@dataclass(frozen=True)
class Answer:
    document: dict[str, Any]
    sentences: list[str]
    is_hopeless: bool


def fits_on(card: Card, unlimited: Outcome, run_on_card: Callable[[], Outcome]) -> bool:
    """Where only the reserve is too large, the allocator may get by with less cache. So that is tried."""
    room = unlimited.room_on(card)
    return unlimited.peak_reserved <= room or (unlimited.peak <= room and run_on_card().is_measured)


def answer(card: Card | None, run: Callable[[bool], Outcome], check_values: Callable[[Outcome], None]) -> Answer:
    """`run` takes whether the card's limit holds."""
    whole = run(False)
    if whole.error or not card or whole.peak <= whole.room_on(card):
        check_values(whole)
    needs, outcomes = whole.require_measured().peak_reserved + whole.outside, [whole]
    by_size = sorted(CARDS, key=lambda name: CARDS[name].capacity) * (not whole.engine)  # it scales with each
    holding = [name for name in by_size if not whole.is_close_on(CARDS[name])]
    close = [name for name in by_size if name not in holding and whole.peak <= whole.room_on(CARDS[name])]

    def run_on_card() -> Outcome:
        outcomes.append(run(True))
        return outcomes[-1]

    fits = fits_on(card, whole, run_on_card) if card else bool(holding or close)
    doubt = wording.doubt(whole, card) or (wording.doubt(outcomes[-1], card) if fits else None)
    at_least = "at least " * bool(wording.doubt(whole, None))
    sentences = [_needs_text(whole, at_least), *wording.worst_moment(whole)]
    sentences += serving.sentences(whole.engine) if whole.engine else []
    if card and fits:
        sentences.insert(0, wording.on_card(card, whole if wording.doubt(whole, card) else outcomes[-1]))
    elif card:
        sentences.insert(
            0, f"It does not fit on {wording.card_text(card)}: memory runs out{wording.running_out(card, whole)}."
        )
    elif doubt:
        sentences.insert(0, f"Not known what it needs: {doubt}.")
    if holding:
        sentences.append(f"Cards that {'may ' * bool(at_least)}hold it: {', '.join(holding)}.")
    if close:
        sentences.append(f"Too close to call: {', '.join(close)}. Name one with --gpu to try it.")
    if by_size and not (holding or close):
        sentences.append("No one card holds it. For a job that shards, `memprof fit --world-size {}` gives how many.")
    if card and not fits:
        sentences.append("`memprof advise` finds edits that lower it.")
    is_sure = not doubt and (card is not None or bool(holding))
    fits_for_sure = fits if is_sure or not fits else None
    document = {
        "answer": None,
        "fits": fits_for_sure,
        **wording.coverage_keys(whole),
        "needs": needs,
        "cards": holding,
        "lower_bound": whole.is_lower_bound,
        **({"serving": whole.engine.document["serving"]} if whole.engine else {}),
        "largest_batch": whole.largest_batch,
        "trials": [
            {
                "value": None,
                "fits": fits_for_sure if card else None,
                "peak": trial.peak,
                "peak_reserved": trial.peak_reserved,
            }
            for trial in outcomes
        ],
        "warnings": whole.warnings,
    }
    return Answer(document, sentences, not fits)


def _needs_text(whole: Outcome, at_least: str) -> str:
    cache, allocated = whole.peak_reserved - whole.peak, f"{readable(whole.peak)} allocated at the peak"
    outside = f"{readable(whole.outside)} outside the allocator"
    if cache > whole.peak + whole.outside:  # with no limit, torch never gives any back
        return f"It needs at least {readable(whole.peak + whole.outside)}: {allocated}, and {outside}."
    total = readable(whole.peak_reserved + whole.outside)
    return f"It needs {at_least}{total}: {allocated}, {readable(cache)} more in torch's cache, and {outside}."
