"""From a job to its ranked changes and its plan. It tries the likeliest edits first, and stops when it has a plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from line_memprof import remedies
from line_memprof.data.profile import ProfileData
from line_memprof.data.schema import WordedFinding
from line_memprof.editing.editor import Editor
from line_memprof.editing.edits import Edit, Harm, Proposal, Untried
from line_memprof.planning.advice import plan
from line_memprof.planning.advice.trying import NONE, Edits, Trials
from line_memprof.planning.runner import Interrupted

_NOTABLE_CACHE = 1.03  # the reserve, over the peak
_NOTABLE_PHASE = 0.25  # its peak, over the job's


@dataclass(frozen=True)
class Proposals:
    all: list[Proposal]
    pointed_at: list[Proposal]  # by a finding
    by_hand: list[WordedFinding]  # the mistakes for which no edit could be written


@dataclass(frozen=True)
class Advice:
    trials: Trials
    has_card: bool
    names: dict[Edit, str]  # of the families
    changes: dict[Edit, Edits]  # best first; each with what was run to show it, which is itself unless it needs others
    plan: Edits
    untried: list[Untried]
    left_out: list[Edit]  # that were not needed, or that an interruption left untried
    by_hand: list[WordedFinding]
    was_interrupted: bool


def proposals_for(
    profile: ProfileData, main_file: str | None, command: Sequence[str], configs: Sequence[str]
) -> Proposals:
    document = profile.document
    own_files = [function["file"] for function in document["functions"] if not function["library"]]
    editor = Editor(main_file, command, [*own_files, *document.get("other_files", ()), *configs])
    by_way = [(way, list(way.propose(editor))) for way in remedies.ways_in(remedies.Evidence(document))]
    advised = {finding.get("remedy") for finding in document["findings"]} - {"", None}
    covered = {way.words for way, proposals in by_way if proposals}
    return Proposals(
        [proposal for _, proposals in by_way for proposal in proposals],
        [proposal for way, proposals in by_way if way.words in advised for proposal in proposals],
        [one for one in document["findings"] if one.get("is_mistake") and one.get("remedy") in advised - covered],
    )


def advise(trials: Trials, main_file: str | None, *, has_card: bool, tries_all: bool) -> Advice:
    baseline = trials.outcome(NONE).require_measured()
    proposals = proposals_for(baseline.profile, main_file, trials.job.program, baseline.configs)
    trials.order = [proposal for proposal in proposals.all if isinstance(proposal, Edit)]
    waiting, settled = list(trials.order), list[Proposal]()
    try:
        chosen, was_interrupted = _search(trials, proposals, waiting, settled, has_card, tries_all), False
    except Interrupted:
        chosen, was_interrupted = plan.best_so_far(trials, has_card=has_card), True

    singles = [edits for edits, _ in trials.outcomes if len(edits) == 1 and edits <= {*trials.order}]
    alone = [edit for (edit,) in dict.fromkeys(singles) if plan.saves(trials, frozenset([edit]))]
    families = {trials.family_of(edit): edit for edit in chosen}
    changes = {edit: frozenset([edit]) for edit in _best_of_alternatives(trials, alone, frozenset(families))}
    changes |= {family: chosen for family in families if family not in changes or len(chosen) == 1}
    ranked = sorted(
        trials.sorted(frozenset(changes)), key=lambda edit: (len(changes[edit]) > 1, trials.outcome(changes[edit]).peak)
    )
    untried = [proposal for proposal in (*proposals.all, *settled) if isinstance(proposal, Untried)]
    left_out = [edit for edit in waiting if (frozenset([edit]), False) not in trials.outcomes and edit not in families]
    if has_card and not tries_all and trials.is_known_to_fit(chosen):  # then a more harmful edit is of no interest
        untried = [one for one in untried if one.kind.harm <= trials.harm(chosen)]
    listed = {edit: changes[edit] for edit in ranked}
    return Advice(
        trials, has_card, _names(ranked), listed, chosen, untried, left_out, proposals.by_hand, was_interrupted
    )


def _search(
    trials: Trials, proposals: Proposals, waiting: list[Edit], settled: list[Proposal], has_card: bool, tries_all: bool
) -> Edits:
    """It moves edits from `waiting` to `settled` as it tries them, so both are right after an interruption."""

    def tried(edits: list[Edit]) -> list[Edit]:
        settled.extend(trials.settle(edits))
        waiting[:] = [edit for edit in waiting if edit not in edits]
        return [proposal for proposal in settled if isinstance(proposal, Edit) and not proposal.kind.is_for_reserve]

    is_short_of_room = has_card and not trials.are_enough(NONE)
    if not tries_all:
        waiting[:] = [edit for edit in waiting if _can_matter(trials, edit, is_short_of_room)]
    if tries_all or not is_short_of_room:
        working = tried(list(waiting))
    if not has_card:
        return plan.lowest(
            trials, [edit for edit in working if not trials.effects(frozenset([edit]))], at_any_cost=False
        )

    for_reserve = [edit for edit in trials.order if edit.kind.is_for_reserve]
    waiting[:] = [edit for edit in waiting if edit not in for_reserve]
    working = tried([edit for edit in waiting if edit in proposals.pointed_at and not edit.kind.harm])
    free = [edit for edit in working if trials.price(frozenset([edit])) == (Harm.NONE, 0)]
    if (found := plan.cheapest_that_fits(trials, free, for_reserve)) is not None:
        return found
    for harm in Harm:
        working = tried([edit for edit in waiting if edit.kind.harm == harm])
        allowed = [edit for edit in working if trials.harm(frozenset([edit])) <= harm]
        if (found := plan.cheapest_that_fits(trials, allowed, for_reserve)) is not None:
            return found
    return plan.lowest(trials, working, at_any_cost=True)


def _can_matter(trials: Trials, edit: Edit, is_short_of_room: bool) -> bool:
    baseline = trials.outcome(NONE)
    if edit.kind.is_for_reserve:
        return baseline.peak_reserved >= _NOTABLE_CACHE * baseline.peak
    room = baseline.room_on(trials.job.card) - (baseline.peak_reserved - baseline.peak)
    least = min(room, baseline.peak) if is_short_of_room else _NOTABLE_PHASE * baseline.peak
    return not edit.kind.phases or any(baseline.phases.get(phase, 0) >= max(least, 1) for phase in edit.kind.phases)


def _best_of_alternatives(trials: Trials, edits: list[Edit], chosen: Edits) -> list[Edit]:
    by_merit = sorted(edits, key=lambda edit: (edit in chosen, -trials.outcome(frozenset([edit])).peak))
    planned = {(edit.kind.name, edit.kind.group) for edit in chosen if edit.kind.group}
    best = {(edit.kind.name, edit.kind.group or id(edit)): edit for edit in by_merit}
    return [edit for key, edit in best.items() if edit in chosen or key not in planned]


def _names(edits: list[Edit]) -> dict[Edit, str]:
    counts: Counter[str] = Counter()
    names = {}
    for edit in edits:
        counts[edit.kind.name] += 1
        names[edit] = edit.kind.name + f"_{counts[edit.kind.name]}" * (counts[edit.kind.name] > 1)
    return names
