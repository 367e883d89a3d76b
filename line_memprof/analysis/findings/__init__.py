"""One module for each kind of finding. Each has a `find` that takes a Recording."""

from __future__ import annotations

import dataclasses

from line_memprof.analysis import paths
from line_memprof.analysis.findings import (
    activations,
    attention,
    cycle,
    fragmentation,
    growth,
    idle,
    inputs,
    intermediate,
    known_blocks,
    largest,
    logits,
    model_state,
    older,
    optimizer,
    pinned_rounding,
    reserve,
    unused_graph,
    upcast,
    wrong_device,
)
from line_memprof.analysis.findings.notable import Worst, largest_tensors, worst_moments
from line_memprof.data.findings import (
    Bulk,
    Finding,
    Fragmentation,
    Growth,
    LargestTensors,
    Older,
    OptimizerState,
    OutsizedInput,
    Pileup,
    Reserve,
    UnusedGraph,
    Weights,
    WrongDevice,
)
from line_memprof.data.places import line_key
from line_memprof.data.recording import Recording

_KINDS = (
    *(growth, cycle, unused_graph, idle, older, wrong_device, known_blocks, upcast, reserve),
    *(inputs, attention, logits, intermediate, activations, model_state, optimizer, pinned_rounding),
)
_EXPLAINS = 0.4  # a finding about so much of a peak explains it
_MATTERS = 0.25  # after a failure, a smaller mistake is not the first thing to mend
_CURE_OVER_DESCRIPTION = 5  # in a run that fits, a cheap cure comes before a larger cost that has none


def find_all(recording: Recording) -> list[Finding]:
    """Mistakes come before the costs of a healthy program, and the largest of each first."""
    if recording.serving and recording.serving["has_own_process"]:  # reports/serving.py explains its memory
        return []
    found = [finding for kind in _KINDS for finding in kind.find(recording)]
    found = _without_overlaps(found + fragmentation.find(recording, found))
    worsts = {worst.device: worst for worst in worst_moments(recording)}
    for worst in worsts.values():
        if worst.needs_explaining and not any(_explains(finding, worst) for finding in found):
            found += filter(
                None, [inputs.batch_to_split(recording, worst) or largest.tensors_to_blame(recording, worst)]
            )
    found = [_with_tensors(recording, finding, worsts.get(finding.device)) for finding in found]
    return sorted(found, key=lambda finding: _rank(finding, worsts.get(finding.device)))


def _without_overlaps(found: list[Finding]) -> list[Finding]:
    foreign = {finding.device for finding in found if isinstance(finding, WrongDevice)}  # nothing else matters there
    unused = {line_key(finding.place) for finding in found if isinstance(finding, UnusedGraph)}
    is_piling_up = any(isinstance(finding, Pileup) for finding in found)
    unique: dict[object, Finding] = {}
    for finding in sorted(found, key=lambda finding: (not finding.is_mistake, -finding.bytes)):
        if isinstance(finding, Growth) and finding.keeper is None and line_key(finding.place) in unused:
            continue  # what grows is that graph
        if is_piling_up and _is_outgrown(finding):
            continue  # what grows has outgrown them
        if finding.device not in foreign or isinstance(finding, WrongDevice):
            edit, device = finding.edit and line_key(finding.edit), finding.is_mistake and finding.device
            unique.setdefault((finding.kind, finding.cause, line_key(finding.place), edit, device), finding)
    return list(unique.values())


def _is_outgrown(finding: Finding) -> bool:
    return isinstance(finding, Reserve) and finding.where is Reserve.Where.OUTGROWN


def _explains(finding: Finding, worst: Worst) -> bool:
    if finding.device != worst.device or isinstance(finding, Reserve):
        return False
    if isinstance(finding, WrongDevice | Fragmentation):
        return True
    if isinstance(finding, Weights | Older):  # whatever they take, the work beside them may be easier to shrink
        return finding.is_mistake or worst.share_of(worst.working) < _EXPLAINS
    return (finding.share if isinstance(finding, Bulk) else finding.bytes / worst.census.level) >= _EXPLAINS


def _with_tensors(recording: Recording, finding: Finding, worst: Worst | None) -> Finding:
    """Unless it has chosen them itself, they are the largest that its line made."""
    if (
        finding.tensors
        or worst is None
        or isinstance(finding, Reserve | Fragmentation | Weights | Older | OutsizedInput)
    ):
        return finding
    made = [
        blocks for blocks in worst.blocks if blocks.shape and paths.place_of(recording, blocks.path) == finding.place
    ]
    return dataclasses.replace(finding, tensors=largest_tensors(made))


def _rank(finding: Finding, worst: Worst | None) -> tuple[bool, bool, bool, bool, int]:
    is_symptom = _is_outgrown(finding)  # often of another finding
    is_small = worst is not None and worst.ran_out and finding.bytes < _MATTERS * worst.census.level
    is_first = finding.is_mistake and (not is_small or isinstance(finding, Fragmentation))
    only_describes = isinstance(finding, LargestTensors | Weights | OptimizerState) and not (worst and worst.ran_out)
    worth = finding.bytes // (_CURE_OVER_DESCRIPTION if only_describes else 1)
    return not is_first, finding.device == "host", is_symptom, not isinstance(finding, OutsizedInput), -worth
