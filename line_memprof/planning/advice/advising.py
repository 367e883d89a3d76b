"""From a job to its ranked changes and its plan."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from line_memprof.planning.advice import plan, remedies
from line_memprof.planning.advice.edit import Edit, Evidence, Untried
from line_memprof.planning.advice.trying import Edits, Trials


@dataclass(frozen=True)
class Advice:
    trials: Trials
    has_card: bool
    names: dict[Edit, str]
    changes: dict[Edit, Edits]  # best first; each with what was run to show it, which is itself unless it needs others
    plan: Edits
    untried: list[Untried]


def advise(trials: Trials, main_file: str | None, *, has_card: bool) -> Advice:
    evidence = Evidence(trials.begin(), trials.job.card, main_file)
    proposals = [one for remedy in remedies.ALL for one in remedy.propose(evidence)]
    trials.order = [one for one in proposals if isinstance(one, Edit)]
    edits = plan.usable(trials, trials.order)
    if not has_card:
        chosen = plan.lowest(trials, [one for one in edits if one.kind.is_exact])
    elif (cheapest := plan.cheapest_that_fits(trials, edits)) is not None:
        chosen = cheapest
    else:
        chosen = plan.lowest(trials, edits)

    alone = [one for one in edits if not one.kind.rung and plan.saves(trials, frozenset([one]))]
    changes = {one: frozenset([one]) for one in _best_of_alternatives(trials, alone, chosen)}
    for edit in chosen - changes.keys():
        changes[edit] = frozenset([edit]) if edit.kind.rung and plan.saves(trials, frozenset([edit])) else chosen
    ranked = sorted(trials.sorted(frozenset(changes)), key=lambda one: trials.outcome(changes[one]).peak)
    ranked.sort(key=lambda one: len(changes[one]) > 1)
    untried = [one for one in proposals if isinstance(one, Untried) and not one.kind.rung]
    untried += [one for edit in trials.order if (one := _clash(trials, edit))]
    return Advice(trials, has_card, _names(ranked), {one: changes[one] for one in ranked}, chosen, untried)


def _best_of_alternatives(trials: Trials, edits: list[Edit], chosen: Edits) -> list[Edit]:
    by_merit = sorted(edits, key=lambda one: (one in chosen, -trials.outcome(frozenset([one])).peak))
    planned = {(one.kind.name, one.kind.group) for one in chosen if one.kind.group}
    best = {(one.kind.name, one.kind.group or id(one)): one for one in by_merit}
    return [one for key, one in best.items() if one in chosen or key not in planned]


def _clash(trials: Trials, edit: Edit) -> Untried | None:
    """An option that a call also gets from a dictionary, as it does from a config file."""
    error = None if edit.kind.rung else trials.outcome(frozenset([edit])).error
    _, marker, option = (error or "").partition("multiple values for keyword argument ")
    return Untried(edit.kind, option.strip("'"), "it comes from a dictionary or a config file") if marker else None


def _names(edits: list[Edit]) -> dict[Edit, str]:
    counts: Counter[str] = Counter()
    names = {}
    for edit in edits:
        counts[edit.kind.name] += 1
        names[edit] = edit.kind.name + f"_{counts[edit.kind.name]}" * (counts[edit.kind.name] > 1)
    return names
