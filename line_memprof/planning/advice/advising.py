"""From a job to its ranked changes and its plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from line_memprof import remedies
from line_memprof.data.profile import ProfileData
from line_memprof.data.schema import CONFIG_SUFFIXES, WordedFinding
from line_memprof.editing.editor import Editor
from line_memprof.editing.edits import Edit, Proposal, Untried
from line_memprof.planning.advice import plan
from line_memprof.planning.advice.searching import EditSearch
from line_memprof.planning.advice.trying import NONE, Edits, Trials
from line_memprof.planning.runner import Interrupted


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


def editor_for(
    profiles: Sequence[ProfileData], main_file: str | None, command: Sequence[str], configs: Sequence[str]
) -> Editor:
    documents = [profile.document for profile in profiles]
    own = [function["file"] for one in documents for function in one["functions"] if not function["library"]]
    others = [file for one in documents for file in one.get("other_files", ()) if not file.endswith(CONFIG_SUFFIXES)]
    return Editor(main_file, command, [*own, *others, *configs])


def proposals_for(
    profile: ProfileData, main_file: str | None, command: Sequence[str], configs: Sequence[str]
) -> Proposals:
    document = profile.document
    editor = editor_for([profile], main_file, command, configs)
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
    search = EditSearch(trials, list(trials.order), proposals.pointed_at)
    try:
        chosen, was_interrupted = search.run(has_card=has_card, tries_all=tries_all), False
    except Interrupted:
        chosen, was_interrupted = plan.best_so_far(trials, has_card=has_card), True

    changes = _ranked_changes(trials, chosen)
    untried = [proposal for proposal in proposals.all if isinstance(proposal, Untried)] + search.unusable
    if has_card and not tries_all and trials.is_known_to_fit(chosen):  # then a more harmful edit is of no interest
        untried = [proposal for proposal in untried if proposal.kind.harm <= trials.harm(chosen)]
    left_out = [edit for edit in search.waiting if (frozenset([edit]), False) not in trials.outcomes]
    names = _names(list(changes))
    return Advice(trials, has_card, names, changes, chosen, untried, left_out, proposals.by_hand, was_interrupted)


def _ranked_changes(trials: Trials, chosen: Edits) -> dict[Edit, Edits]:
    """Those that save by themselves, from the lowest peak, and then those that save only in the plan."""
    tried = [edit for edit in trials.order if (frozenset([edit]), False) in trials.outcomes]
    saving = [edit for edit in tried if plan.saves(trials, frozenset([edit]))]
    planned = frozenset(map(trials.family_of, chosen))
    changes = {edit: frozenset([edit]) for edit in _best_of_alternatives(trials, saving, planned)}
    changes |= {family: chosen for family in planned if family not in changes or len(chosen) == 1}

    def rank(edit: Edit) -> tuple[bool, int, int]:
        return len(changes[edit]) > 1, trials.outcome(changes[edit]).peak, trials.order.index(edit)

    return {edit: changes[edit] for edit in sorted(changes, key=rank)}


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
