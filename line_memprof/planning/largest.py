"""Puts a finished search into words and JSON."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from line_memprof.data.places import short_path, short_place
from line_memprof.planning import curve, wording
from line_memprof.planning.needs import Answer
from line_memprof.planning.outcome import Outcome
from line_memprof.planning.search import Search, Trial
from line_memprof.remedies.expandable_segments import VARIABLE
from line_memprof.sizes import readable

_NOTABLE_FALL = 0.99


def answer(search: Search, name: str, expandable: str) -> Answer:
    """`name` is that of what was varied, and `expandable` the allocator's settings with expandable segments."""
    best, failed, expanded = search.best, search.failed, search.with_expandable
    terms = search.terms(best.position if best else search.axis.low)
    sentences = [_headline(search, name)]
    sentences += (
        [_terms_text(terms, name, is_of_ranks=search.axis.low < 0)]
        if terms and terms.growth(best.value if best else 1) > 0
        else []
    )
    if best and best.outcome.largest_batch:
        sentences.append(f"The data's largest batch is then {best.outcome.largest_batch}.")
    if failed:
        sentences.append(f"At {failed.value} it runs out of memory{_failure_text(failed, search)}.")
    if untried := _untried_range(search):
        sentences.append(f"The values between were not tried. To go on, add --range {untried}.")
    if expanded and expanded.outcome.is_measured:
        limit = abs(search.most_conceivable)
        further = f", and perhaps as far as {limit}" * (limit != expanded.value)
        sentences.append(f"With {VARIABLE}={expandable}, {expanded.value} runs too{further}.")
    elif failed and (expanded or failed.position > search.most_conceivable):
        sentences.append(f"expandable_segments would not make {failed.value} run.")
    elif failed:
        limit = abs(search.most_conceivable)
        sentences.append(f"No run was left to try {VARIABLE}={expandable}, which may allow up to {limit}.")
    failure = failed and failed.outcome.failure
    document = {
        "answer": best.value if best else None,
        "fits": _described(best, search)["fits"] if best else False,
        **wording.coverage_keys((best or search.trials[-1]).outcome),
        "fixed_bytes": round(terms.fixed) if terms else None,
        "bytes_per_unit": round(terms.linear) if terms else None,
        "bytes_per_unit_squared": round(terms.square, 3) if terms else None,
        "fails_at": {key: failure[key] for key in ("file", "function", "lineno")} if failure else None,
        "expandable_segments": expanded and _described(expanded, search),
        "lower_bound": any(one.is_lower_bound for one in search.measured.values()),
        "trials": [_described(one, search) for one in search.trials],
        "interrupted": search.was_interrupted,
        "warnings": _warnings(search, name),
    }
    return Answer(document, sentences, best is None)


def _untried_range(search: Search) -> str | None:
    """As --range takes it, if values are left between the best that ran and the one that failed."""
    best, failed = search.best, search.failed
    if best and failed and failed.position > best.position + 1:
        return ":".join(map(str, sorted((best.value, failed.value))))
    return None


def _headline(search: Search, name: str) -> str:
    best, card = search.best, wording.card_text(search.card)
    if best is None:
        least = min(search.trials, key=lambda one: one.position).value
        return f"Nothing fits on {card}, even with {name} at {least}. `memprof advise` finds edits that lower the peak."
    subject = f"The fewest GPUs of {card}" if best.position < 0 else f"The largest {name} that runs on {card}"
    if _untried_range(search) or search.was_interrupted:
        subject += ", of those tried"
    if doubt := wording.doubt(best.outcome, None):
        bound = "at least" if best.position < 0 else "at most"
        return f"{subject}: {bound} {best.value}, since {doubt}. It peaks at {readable(best.outcome.peak)} or more."
    headroom = wording.headroom_text(search.card, best.outcome)
    return f"{subject}: {best.value}. It peaks at {readable(best.outcome.peak)}, {headroom}."


def _terms_text(terms: curve.Terms, name: str, *, is_of_ranks: bool) -> str:
    if is_of_ranks:
        return f"Each GPU holds about {readable(terms.fixed)}, and its share of {readable(terms.linear)}."
    square = f", and {readable(terms.square)} times its square" * (terms.square >= 1)
    return f"Around there, the peak is {readable(terms.fixed)} fixed, plus {readable(terms.linear)} a unit{square}."


def _failure_text(trial: Trial, search: Search) -> str:
    error = trial.outcome.failure
    if error is None and trial.outcome.outgrows_limit:
        return wording.running_out(search.card, trial.outcome)
    if error is None:
        return ", in a library's own memory"
    where = f" at {short_path(error['file'])}:{error['lineno']}" if error["file"] else ""
    where += f", called from {short_place(error['via'])}" if error["via"] else ""
    return f"{where}, asking for {readable(error['requested'])}" + ", and catches the error" * (not error["fatal"])


def _doubt(outcome: Outcome, search: Search) -> bool:
    """Uncomputed values are checked last of all, so an interruption leaves them in doubt."""
    return bool(wording.doubt(outcome, None) or (search.was_interrupted and outcome.digest.reads))


def _described(trial: Trial, search: Search) -> dict[str, Any]:
    """The peaks of a run that failed are those that it had reached."""
    outcome, fits = trial.outcome, trial.fits(search.card)
    return {
        "value": trial.value,
        "fits": None if fits and _doubt(outcome, search) else fits,
        "peak": None if outcome.error else outcome.peak,
        "peak_reserved": None if outcome.error else outcome.peak_reserved,
        "limited": trial.is_limited,
        "error": outcome.error,
    }


def _warnings(search: Search, name: str) -> list[str]:
    best, measured = search.best, sorted(search.measured.items())
    errors = {one.value: one.outcome.error for one in search.trials if one.outcome.error}
    found = [f"At {value} the job failed, and not for lack of memory: {error}" for value, error in errors.items()]
    falls = [(a, b) for (a, before), (b, after) in pairwise(measured) if after.peak < _NOTABLE_FALL * before.peak]
    falls += [
        (one.position, best.position)
        for one in search.trials
        if best and one.position < best.position and one.fits(search.card) is False
    ]
    if falls:
        found.append(
            f"Memory is not monotonic in {name}: {abs(falls[0][0])} takes more than {abs(falls[0][1])}. "
            "So a value that was not tried may do better or worse than the answer."
        )
    elif search.is_flat:
        found.append(
            f"The peak is the same at {abs(measured[-2][0])} and {abs(measured[-1][0])}, so {name} does not decide "
            "what fits. Check that the job uses it, and that its data is large enough."
        )
    if best and best.position == search.axis.high and abs(best.position) > 1:
        found.append(f"{best.value} is the end of the range. Widen --range to go further.")
    found += ["The search was interrupted, so this is the best value so far."] * search.was_interrupted
    shown = best.outcome if best else measured[0][1]
    return found + shown.warnings
