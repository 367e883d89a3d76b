"""Dry-runs sets of edits, each set once, several at a time."""

from __future__ import annotations

import dataclasses
import functools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from line_memprof.dry_run import STATE_VARIABLE
from line_memprof.editing.edits import Edit, Harm, Proposal, Untried
from line_memprof.editing.patch import Patched
from line_memprof.planning import needs
from line_memprof.planning.advice import costs, results
from line_memprof.planning.outcome import Outcome
from line_memprof.planning.runner import Interrupted, Runner
from line_memprof.planning.trial import Job

Edits = frozenset[Edit]
NONE: Edits = frozenset()


class Trials:
    def __init__(self, job: Job, runner: Runner, report: Callable[[Trials, Edits, bool], None]) -> None:
        """`report` is called after each trial, with its edits and whether the card's limit held."""
        self.job, self.runner, self._report = job, runner, report
        self.order: list[Edit] = []  # in which edits are made and named
        self.outcomes: dict[tuple[Edits, bool], Outcome] = {}
        self.has_checked_values = False
        self.waiting, self.latest_seconds = 0, 0.0  # these are for the estimate of the time that is left
        self.trials_for_a_plan = 2  # that usually follow those of the single edits
        self.patched = functools.cache(self._patched)

    def sorted(self, edits: Edits) -> list[Edit]:
        return sorted(edits, key=lambda edit: self.order.index(self.family_of(edit)))

    def family_of(self, edit: Edit) -> Edit:
        """The edit that this is one strength of, or else itself."""
        return next(listed for listed in self.order if edit is listed or edit in listed.forms)

    def _patched(self, edits: Edits) -> Patched:
        return Patched((change for edit in self.sorted(edits) for change in edit.changes), self.job.program)

    def outcome(self, edits: Edits, *, is_limited: bool = False) -> Outcome:
        if (edits, is_limited) not in self.outcomes:
            patched, began = self.patched(edits), time.monotonic()
            job = dataclasses.replace(self.job, program=patched.command, edits=patched.contents)
            job = job.with_variables(patched.variables if edits else {STATE_VARIABLE: "1"})
            self.outcomes[edits, is_limited] = self.runner.run(job, is_limited=is_limited)
            self.latest_seconds = time.monotonic() - began
            self._report(self, edits, is_limited)
        return self.outcomes[edits, is_limited]

    def _check_values(self) -> None:
        if not self.has_checked_values:
            self.runner.check_values(self.job, self.outcome(NONE))
            self.has_checked_values = True

    def settle(self, edits: list[Edit]) -> list[Proposal]:
        """Tries each by itself. Gives it in the place where it took effect, or else why it cannot be used."""
        self.waiting = len(edits)
        with ThreadPoolExecutor(self.runner.at_once) as pool:
            checking = pool.submit(self._check_values)
            settled = list(pool.map(self._settled, edits))
            checking.result()
        return settled

    def _settled(self, first: Edit) -> Proposal:
        self.waiting = max(self.waiting - 1, 0)
        edit: Edit | None = first
        while edit:
            self.order += [edit] * (edit not in self.order)
            if self.works(frozenset([edit])):
                return edit
            edit = edit.otherwise
        return Untried(first.kind, first.option or first.kind.name, self.why_unusable(frozenset([first])) or "")

    def why_unusable(self, edits: Edits) -> str | None:
        return results.why_unusable(edits, self.outcome(NONE), self.outcome(edits))

    def works(self, edits: Edits) -> bool:
        return self.why_unusable(edits) is None

    def fits(self, edits: Edits) -> bool:
        return self.works(edits) and needs.fits_on(
            self.job.card, self.outcome(edits), lambda: self.outcome(edits, is_limited=True)
        )

    def are_enough(self, edits: Edits) -> bool:
        """With them the job fits, and by more than the dry run's known errors."""
        return self.fits(edits) and not self.outcome(edits).may_fail_on(self.job.card)

    def is_known_to_fit(self, edits: Edits) -> bool | None:
        """None if that would take another trial, and the search has been interrupted."""
        try:
            return self.fits(edits)
        except Interrupted:
            return None

    def effects(self, edits: Edits) -> list[str]:
        """What may change in the job's results."""
        # Some evidence shows only in the trial of an edit by itself.
        singles = (frozenset([self.family_of(edit)]) for edit in self.sorted(edits) if not edit.kind.effect)
        sets = [edits, *(single for single in singles if (single, False) in self.outcomes)]
        found = (results.effects(self.sorted(one), self.outcome(NONE), self.outcome(one)) for one in sets)
        return list(dict.fromkeys(effect for effects in found for effect in effects))

    def harm(self, edits: Edits) -> Harm:
        return max([Harm.SLIGHT if self.effects(edits) else Harm.NONE, *(edit.kind.harm for edit in edits)])

    def cost(self, edits: Edits) -> costs.Cost:
        return costs.compare(self.outcome(NONE), self.outcome(edits))

    def price(self, edits: Edits) -> tuple[Harm, float]:
        """A plan is the set that fits at the lowest."""
        return self.harm(edits), self.cost(edits).notable_time
