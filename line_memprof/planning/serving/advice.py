"""Proves an engine's own options: the least harmful with which it starts, or what each gives its cache."""

from __future__ import annotations

import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from line_memprof.editing.editor import Editor
from line_memprof.editing.edits import Edit, Untried
from line_memprof.planning.advice import report
from line_memprof.planning.advice.trying import NONE, Edits, Trials
from line_memprof.planning.runner import Interrupted
from line_memprof.planning.serving import options
from line_memprof.planning.serving.options import Option
from line_memprof.planning.serving.starting import Start
from line_memprof.terminal import Styled, Terminal

_MOST_ROUNDS = 5
_NOTABLE_GAIN = 1.005


class EngineAdvice:
    def __init__(self, trials: Trials, editor: Editor, *, tries_all: bool) -> None:
        self._trials, self._editor = trials, editor
        self._starts: dict[Edits, Start] = {}
        self._options: dict[Edit, Option] = {}
        self.untried: list[Untried] = []
        self.plan: Edits = NONE
        self.was_interrupted = True
        self._baseline = self._start(NONE).require_evidence()
        with contextlib.suppress(Interrupted):
            self._find_plan()
            if tries_all or self._baseline.starts:
                self._try_each()
            self.was_interrupted = False

    def _start(self, edits: Edits) -> Start:
        if edits not in self._starts:
            self._starts[edits] = Start.of(lambda is_limited: self._trials.outcome(edits, is_limited=is_limited))
        return self._starts[edits]

    def _options_after(self, edits: Edits) -> list[Option]:
        start, ruled_out = self._starts[edits], {one.kind.name for one in self.untried}
        assert start.serving
        beside = self._trials.outcome(edits).taken_on_engines_card(by_engine=False)
        found = options.options_for(start.serving, self._trials.job.card.capacity, beside, ran_out=not start.starts)
        return [option for option in found if option.kind.name not in ruled_out]

    def _add(self, option: Option, others: Edits) -> Edits | None:
        """Runs it in each likely place, until it takes effect. It replaces an earlier value of its own."""
        others = frozenset(edit for edit in others if edit.kind.name != option.kind.name)
        edit: Edit | Untried | None = options.as_edit(option, self._baseline.outcome.calls, self._editor)
        while isinstance(edit, Edit):
            self._options[edit] = option
            self._trials.order.append(edit)
            self._trials.waiting = max(self._trials.waiting - 1, 0)
            start = self._start(others | {edit})
            if (start.starts or start.outcome.ran_out) and edit.took_effect(start.outcome.calls):
                return others | {edit}
            reason = (
                f"the job failed with that edit: {start.outcome.error}" if start.outcome.error else "it had no effect"
            )
            edit = (
                edit.otherwise
                if edit.otherwise and not start.outcome.error
                else Untried(edit.kind, edit.option, reason)
            )
        self.untried += [edit] if edit else []
        return None

    def _find_plan(self) -> None:
        """Each round adds the option that is most needed, given what then stops the engine."""
        for _ in range(_MOST_ROUNDS):
            start = self._starts[self.plan]
            if start.starts or not start.serving:
                return
            if (option := _most_needed(self._options_after(self.plan), options.shortfall(start.serving))) is None:
                return
            self.plan = self._add(option, self.plan) or self.plan

    def _try_each(self) -> None:
        tried = {edit.kind.name for edits in self._starts if len(edits) == 1 for edit in edits}
        waiting = [option for option in self._options_after(NONE) if option.kind.name not in tried]
        self._trials.waiting, self._trials.trials_for_a_plan = len(waiting), 0
        with ThreadPoolExecutor(self._trials.runner.at_once) as pool:
            list(pool.map(lambda option: self._add(option, NONE), waiting))

    @property
    def _changes(self) -> dict[Edit, Edits]:
        """Those that help by themselves, with the largest cache first, and then those that help only in the plan."""

        def requests(edits: Edits) -> float:
            start = self._starts[edits]
            return (start.serving["full_requests"] or 1) if start.serving and start.starts else 0

        singles = [
            edits for edits in self._starts if len(edits) == 1 and requests(edits) > _NOTABLE_GAIN * requests(NONE)
        ]
        alone = {edit: edits for edits in sorted(singles, key=lambda one: -self._starts[one].tokens) for edit in edits}
        return alone | {edit: self.plan for edit in self._trials.sorted(self.plan) if edit not in alone}

    @property
    def _of_no_use(self) -> list[str]:
        helpful = {edit.kind.name for edit in self._changes} | {one.kind.name for one in self.untried}
        return sorted({edit.kind.name for edits in self._starts for edit in edits} - helpful)

    def _effects(self, edits: Edits) -> list[str]:
        """Batches of other sizes round in other ways, as they do from one moment's load to the next."""
        return [edit.kind.effect for edit in self._trials.sorted(edits) if edit.kind.effect]

    def _cost(self, edits: Edits) -> str:
        costs = [self._options[edit].cost for edit in self._trials.sorted(edits)]
        return "; ".join(cost for cost in costs if cost != "none") or "none"

    def _names(self, edits: Edits) -> list[str]:
        return [edit.kind.name for edit in self._trials.sorted(edits)]

    @property
    def document(self) -> dict[str, Any]:
        def described(edits: Edits) -> dict[str, Any]:
            effects = {"exact": not self._effects(edits), "may_change": self._effects(edits)}
            costs = {"cost": self._cost(edits), "extra_compute": None}
            return report.how_to_apply(self._trials, edits) | self._starts[edits].keys | effects | costs

        return {
            "baseline": self._baseline.keys,
            "changes": [
                {"name": edit.kind.name, **described(run), "together_with": self._names(run - {edit})}
                for edit, run in self._changes.items()
            ],
            "plan": {"names": self._names(self.plan), **described(self.plan)},
            "not_tried": [{"name": one.kind.name, "option": one.option, "reason": one.reason} for one in self.untried],
            "no_gain": self._of_no_use,
            "interrupted": self.was_interrupted,
            "warnings": self._baseline.outcome.warnings + [report.INTERRUPTION] * self.was_interrupted,
        }

    def write(self, terminal: Terminal) -> None:
        terminal.line(f"As it is: {self._baseline.headline}")
        terminal.lines([sentence] for sentence in self._baseline.details)
        alone = [run for run in self._changes.values() if len(run) == 1 and run != self.plan]
        for number, run in enumerate(alone, start=1):
            terminal.line()
            terminal.line(Styled(f"{number}. {self._names(run)[0]}: ", "bold"), f"{self._starts[run].briefly}.")
            self._write_edits(run, terminal)
        terminal.line()
        terminal.lines([f"Not tried: {one.option}, since {one.reason.rstrip('.')}."] for one in self.untried)
        if self._of_no_use:
            terminal.line(f"Tried, with no gain: {', '.join(self._of_no_use)}.")
        start = self._starts[self.plan]
        if not start.starts:
            tried = f" With {' + '.join(self._names(self.plan))}: {start.cause}" * bool(self.plan)
            terminal.line(Styled("Plan: none. No option that advise knows made it start.", "bold"), tried)
            terminal.line("`memprof fit` with `--tensor-parallel-size {}` gives the fewest GPUs on which it does.")
        elif self.plan:
            terminal.line(Styled(f"Plan: {' + '.join(self._names(self.plan))}. {start.headline}", "bold"))
            self._write_edits(self.plan, terminal)
            terminal.lines([sentence] for sentence in start.details)
        else:
            terminal.line(Styled("Plan: no edit is needed.", "bold"))

    def _write_edits(self, edits: Edits, terminal: Terminal) -> None:
        effects = "; ".join(self._effects(edits))
        terminal.line(
            f"   Cost: {self._cost(edits)}. ", f"What changes: {effects}." if effects else "The model is unchanged."
        )
        report.write_edits(self._trials, edits, terminal)


def _most_needed(found: list[Option], shortfall: int) -> Option | None:
    """Of the least harmful options that should be enough together, the one that gains most."""
    for harm in sorted({option.kind.harm for option in found}):
        allowed = [option for option in found if option.kind.harm <= harm]
        if sum(option.gain for option in allowed) >= shortfall:
            return next((one for one in allowed if one.gain >= shortfall), max(allowed, key=lambda one: one.gain))
    return None
