"""Finds an engine's longest length, its fewest GPUs, or the largest of any other value with which it starts."""

from __future__ import annotations

from collections.abc import Callable

from line_memprof.engines import vllm
from line_memprof.planning import wording
from line_memprof.planning.needs import Answer
from line_memprof.planning.search import MOST_RUNS
from line_memprof.planning.serving.starting import Start

_MOST_GPUS = 16
_WORTH_A_RUN = 1.01
_LEAP = 8


def option_named(name: str) -> str | None:
    """The engine's option that a flag, key or constant is, if it is one that has a search of its own."""
    plain = name.lstrip("-").rpartition(".")[2].replace("-", "_").lower()
    plain = vllm.SHORT_FLAGS.get(plain, plain)
    return plain if plain in (vllm.LENGTH, *vllm.COUNTS_OF_GPUS) else None


def option_set_to(start: Start, value: int) -> str | None:
    """The same, for a name of the user's own: the option that had its value."""
    options = start.serving["options"] if start.serving else {}
    return next((name for name in (vllm.LENGTH, *vllm.COUNTS_OF_GPUS) if options.get(name) == value), None)


class EngineSearch:
    def __init__(self, name: str, option: str | None, limits: tuple[int, int], run: Callable[[int], Start]) -> None:
        self._name, self._option, self._run = name, option, run
        self._low, self._high = limits
        self.starts: dict[int, Start] = {}

    def answer(self, first: int) -> Answer:
        if self._option in vllm.COUNTS_OF_GPUS:
            self._find_fewest()
        elif not (self._option == vllm.LENGTH and self._find_longest()):
            self._bisect(first)
        return self._worded()

    def _try(self, value: int) -> Start:
        if value not in self.starts:
            self.starts[value] = self._run(value)
        return self.starts[value]

    def _find_fewest(self) -> None:
        """Heads have to divide among the GPUs, so it goes by powers of two."""
        count = self._low
        while count <= min(self._high, _MOST_GPUS) and not (start := self._try(count)).starts:
            serving = start.serving
            if serving and "refusal" in serving and serving["budget"] is None:
                return  # the card had less free than the engine's share, and more GPUs would leave still less
            whole = count * (serving["weights"] or 0) if serving else 0
            count = 1 << count.bit_length()
            while serving and serving["budget"] and whole / count > serving["budget"] and count < _MOST_GPUS:
                count *= 2

    def _find_longest(self) -> bool:
        """The engine is asked for its own answer, and that is then run. False if the program does not let it."""
        own = self._run(vllm.LONGEST_THAT_FITS)
        if not (own.serving and own.starts):
            self.starts |= {self._low: own} if own.outcome.ran_out else {}
            return own.outcome.ran_out
        length = own.serving["options"][vllm.LENGTH]
        if (own.serving["full_requests"] or 2) > _WORTH_A_RUN and self._low <= length <= self._high:
            self.starts[length] = own  # the model's own limit
            return True
        length = min(max(length, self._low), self._high)
        while length >= self._low and length not in self.starts and len(self.starts) < MOST_RUNS - 1:
            start = self._try(length)
            refusal = start.serving and start.serving.get("refusal")
            if start.tokens > _WORTH_A_RUN * length and len(self.starts) == 1:  # its buffers had been for more
                length = min(start.tokens, self._high)
            elif refusal and refusal["longest_length"]:
                length = min(refusal["longest_length"], length - 1)
        return True

    def _bisect(self, first: int) -> None:
        value = first
        while self._low <= value <= self._high and (value == first or value not in self.starts):
            self._try(value)
            good = max((at for at, start in self.starts.items() if start.starts), default=self._low - 1)
            bad = min((at for at, start in self.starts.items() if at > good and not start.starts), default=None)
            value = (good + bad) // 2 if bad else min(good * _LEAP, self._high)
            if len(self.starts) == MOST_RUNS or value == first:
                return

    def _worded(self) -> Answer:
        is_of_gpus = self._option in vllm.COUNTS_OF_GPUS
        choose = min if is_of_gpus else max
        best = choose((value for value, start in self.starts.items() if start.starts), default=None)
        failures = {value: start for value, start in self.starts.items() if not start.starts}
        beyond = [value for value in failures if best is None or choose(value, best) == value]
        nearest = (max if is_of_gpus else min)(beyond, default=None)
        if best is None:
            short = [value for value, start in failures.items() if start.outcome.ran_out] or list(failures)
            nearest = (max if is_of_gpus else min)(short)
        shown = self.starts[nearest or 0 if best is None else best].require_evidence()
        card = wording.card_text(shown.outcome.card)
        if best is None:
            sentences = [f"It does not start on {card} with any {self._name} that was tried.", shown.cause]
            sentences.append("`memprof advise` finds options with which it starts.")
        else:
            which = "smallest" if is_of_gpus else "longest" if self._option == vllm.LENGTH else "largest"
            doubt = f" It is not known to run: {shown.doubt}." * bool(shown.doubt)
            sentences = [f"The {which} {self._name} that starts on {card}: {best}.{doubt}", *shown.details]
            sentences += [f"At {nearest}: {failures[nearest].cause}"] if nearest else []
            sentences += self._remarks(best, nearest, shown)
        document = {
            "answer": best,
            **shown.keys,
            "lower_bound": shown.outcome.is_lower_bound,
            "trials": [start.described(value) for value, start in self.starts.items()],
            "warnings": shown.outcome.warnings,
        }
        return Answer(document, sentences, best is None)

    def _remarks(self, best: int, failed: int | None, start: Start) -> list[str]:
        if self._option == vllm.LENGTH and start.tokens <= _WORTH_A_RUN * best:
            return ["That is at the very edge, so take a little less on a real card."]
        if self._option == vllm.LENGTH and not failed and best < self._high:
            return ["That is the model's own limit."]
        if self._option is None and failed and failed > best + 1:
            return [f"The values between were not tried. To go on, add --range {best}:{failed}."]
        return []
