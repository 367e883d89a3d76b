"""Dry-runs sets of edits, each set once, several at a time."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from line_memprof.planning import needs, trial
from line_memprof.planning.advice import patch, rewriting
from line_memprof.planning.advice.edit import Edit
from line_memprof.planning.advice.source import Source
from line_memprof.planning.trial import Job, Outcome, Witness

Edits = frozenset[Edit]
NONE: Edits = frozenset()

_MOST_AT_ONCE = 4


class Trials:
    def __init__(self, job: Job, report: Callable[[str, Outcome], None]) -> None:
        self.job, self._report = job, report
        self.order: list[Edit] = []  # in which edits are made and named
        self._outcomes: dict[tuple[Edits, bool], Outcome] = {}

    def begin(self) -> Outcome:
        """Gives the run that was watched closely. The figures come from another, which no hook could have changed."""
        with _pool() as pool:
            watching = pool.submit(trial.run, self.job, is_limited=False, witness=Witness.CLOSE)
            self.outcome(NONE).require_complete()
        watched = watching.result()
        if not watched.is_complete:
            watched = trial.run(self.job, is_limited=False, witness=Witness.CLOSE)
        return watched if watched.is_complete else self.outcome(NONE)

    def sorted(self, edits: Edits) -> list[Edit]:
        return [one for one in self.order if one in edits]

    def patch(self, edits: Edits, *, hides_secrets: bool = True) -> bytes:
        return patch.unified(self._files(edits), hides_secrets=hides_secrets)

    def patch_has_secret(self, edits: Edits) -> bool:
        return self.patch(edits) != self.patch(edits, hides_secrets=False)

    def outcome(self, edits: Edits, *, is_limited: bool = False) -> Outcome:
        if (edits, is_limited) not in self._outcomes:
            files = {source.path: content for source, content in self._files(edits).items()}
            job = dataclasses.replace(self.job, edits=files)
            outcome = trial.run(job, is_limited=is_limited, witness=Witness.STEPS)
            self._outcomes[edits, is_limited] = outcome
            names = " + ".join(one.kind.name for one in self.sorted(edits)) or "as it is"
            self._report(names + f", on {needs.card_text(job.card)}" * is_limited, outcome)
        return self._outcomes[edits, is_limited]

    def run_all(self, sets: Iterable[Edits]) -> None:
        wanted = [one for one in dict.fromkeys(sets) if (one, False) not in self._outcomes]
        with _pool() as pool:
            list(pool.map(self.outcome, wanted))
        for edits in wanted if len(wanted) > 1 else ():
            if "already in use" in self.outcome(edits).log.lower():  # two runs wanted the same port
                del self._outcomes[edits, False]

    def works(self, edits: Edits) -> bool:
        """It ran, and the same weights got gradients."""
        outcome = self.outcome(edits)
        return outcome.is_complete and _trained(outcome) == _trained(self.outcome(NONE))

    def fits(self, edits: Edits) -> bool:
        return self.works(edits) and needs.fits_on(
            self.job.card, self.outcome(edits), lambda: self.outcome(edits, is_limited=True)
        )

    def _files(self, edits: Edits) -> dict[Source, bytes]:
        return rewriting.rewritten(change for edit in self.sorted(edits) for change in edit.changes)


def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE))


def _trained(outcome: Outcome) -> set[int]:
    return {event.facts["count"] for event in outcome.events if event.what == "trained"}
