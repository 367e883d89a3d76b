"""Whether an engine starts on a card."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from line_memprof.analysis import verdict
from line_memprof.data.places import short_path
from line_memprof.data.schema import OutOfMemory, Serving
from line_memprof.planning import wording
from line_memprof.planning.needs import Answer
from line_memprof.planning.outcome import Outcome
from line_memprof.reports import serving as words
from line_memprof.sizes import readable


@dataclass(frozen=True)
class Start:
    """A trial that went as it would on the card."""

    outcome: Outcome

    @classmethod
    def of(cls, run: Callable[[bool], Outcome], unlimited: Outcome | None = None) -> Start:
        """`run` takes whether the card's limit holds. With none, even weights that are too large get their size."""
        outcome = unlimited or run(False)
        needs_limit = outcome.mishaps.went_past_capacity and not outcome.ran_out
        return cls(run(True) if needs_limit else outcome)

    @property
    def serving(self) -> Serving | None:
        return self.outcome.engine.document["serving"] if self.outcome.engine else None

    @property
    def starts(self) -> bool:
        return self.outcome.is_measured and self.serving is not None

    @property
    def tokens(self) -> int:
        return (self.serving["kv_cache_tokens"] or 0) if self.serving and self.starts else 0

    @property
    def headroom(self) -> int:
        assert self.serving
        outcome = self.outcome
        engine, others = (outcome.taken_on_engines_card(by_engine=which) for which in (True, False))
        if not others:
            return verdict.engines_headroom(self.serving, max(outcome.room_on(outcome.card) - outcome.peak_reserved, 0))
        # If the two do not fit together, and yet the job ran, then they took turns.
        left = outcome.card.capacity - engine - others
        left = left if left >= 0 or outcome.is_limited else outcome.card.capacity - max(engine, others)
        return max(min(left, verdict.engines_headroom(self.serving, left)), 0)

    @property
    def _later_failure(self) -> OutOfMemory | None:
        """One that came once the engine was ready."""
        return self.outcome.failure if self.serving and "was_rehearsed" in self.serving else None

    @property
    def doubt(self) -> str | None:
        """Why one that started earns no plain yes. It follows a colon."""
        if self.serving and not self.serving.get("was_rehearsed"):
            return "its largest prefill and decode could not be run"
        return wording.doubt(self.outcome, None)

    @property
    def fits(self) -> bool | None:
        if not self.starts:
            return False if self.outcome.ran_out else None
        return None if self.doubt else True

    @property
    def cause(self) -> str:
        if failure := self._later_failure:
            place = failure["via"] or failure
            where = f" at {short_path(place['file'])}:{place['lineno']}" if place["file"] else ""
            asked, taken = readable(failure["requested"]), readable(self.outcome.taken_on_engines_card(by_engine=True))
            return f"The engine starts, and its process takes {taken}. Memory then runs out{where}, asking for {asked}."
        if self.serving and self.outcome.ran_out:
            return words.cause(self.serving, self.outcome.card.capacity)
        return f"It failed, and not for lack of memory: {self.outcome.error}"

    @property
    def briefly(self) -> str:
        if self.serving and self.starts:
            return f"it starts, and its cache holds {words.holding(self.serving)}"
        return "it does not start" if self.outcome.ran_out else f"failed: {self.outcome.error}"

    @property
    def headline(self) -> str:
        card = self.outcome.card
        if not self.starts:
            return f"It does not {'fit' if self._later_failure else 'start'} on {wording.card_text(card)}."
        if self.doubt:
            return f"Not known whether it runs on {wording.card_text(card)}: {self.doubt}."
        is_close = self.headroom < verdict.margin(card.capacity, self.outcome.possible_error)
        close = f", but with only {readable(self.headroom)} to spare, which is too close to call" * is_close
        return f"It starts on {wording.card_text(card)}, and runs its largest prefill and decode{close}."

    @property
    def details(self) -> list[str]:
        if not (self.serving and self.starts):
            return [self.cause]
        if self.serving["kv_cache_bytes"] == 0:  # an encoder, whose batches vLLM does not measure
            taken, weights = self.outcome.taken_on_engines_card(by_engine=True), self.serving["weights"]
            return [f"It keeps no KV cache. It takes {readable(taken)}, of which {readable(weights)} are weights."]
        holding = [f"Its KV cache holds {words.holding(self.serving)}."] * bool(self.serving["full_requests"])
        which = "Each GPU" if sum("serving" in one.document for one in self.outcome.profiles) > 1 else "The card"
        return [*holding, f"{which} divides into:", *words.division(self.serving, self.outcome.card.capacity)]

    @property
    def keys(self) -> dict[str, Any]:
        """For JSON."""
        serving = self.serving and {
            **self.serving,
            "kv_cache_bytes": self.serving["kv_cache_bytes"] if self.starts else 0,
            "kv_cache_tokens": self.tokens,
        }
        return {
            "fits": self.fits,
            **wording.coverage_keys(self.outcome),
            "peak": self.outcome.peak,
            "peak_reserved": self.outcome.peak_reserved,
            "serving": serving,
            "cause": None if self.starts else self.cause,
        }

    def require_evidence(self) -> Start:
        if not (self.starts or self.outcome.ran_out):
            self.outcome.require_measured()
        return self

    def answer(self) -> Answer:
        document = {
            "answer": None,
            **self.require_evidence().keys,
            "lower_bound": self.outcome.is_lower_bound,
            "trials": [self.described(None)],
            "warnings": self.outcome.warnings,
        }
        next_step = ["`memprof advise` finds options with which it starts."] * (not self.starts)
        return Answer(document, [self.headline, *self.details, *next_step], not self.starts)

    def described(self, value: int | None) -> dict[str, Any]:
        keys = {key: self.keys[key] for key in ("fits", "peak", "peak_reserved")}
        return {"value": value, **keys, "kv_cache_tokens": self.tokens, "limited": True, "error": self.outcome.error}
