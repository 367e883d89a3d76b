"""One module for each kind of finding. Each has a `find` that takes a Recording."""

from __future__ import annotations

from line_memprof.analysis.findings import (
    activations,
    attention,
    cycle,
    fragmentation,
    growth,
    idle,
    known_blocks,
    logits,
    optimizer,
    pinned_rounding,
    reserve,
    unused_graph,
    upcast,
    wrong_device,
)
from line_memprof.data.findings import Finding, Growth, Reserve, UnusedGraph, WrongDevice
from line_memprof.data.places import line_key
from line_memprof.data.recording import Recording

_KINDS = (
    *(fragmentation, growth, cycle, unused_graph, idle, wrong_device, known_blocks, upcast, reserve),
    *(attention, logits, activations, optimizer, pinned_rounding),
)


def find_all(recording: Recording) -> list[Finding]:
    """Mistakes come before the costs of a healthy program, and the largest of each first."""
    found = sorted((one for kind in _KINDS for one in kind.find(recording)), key=_rank)
    foreign = {one.device for one in found if isinstance(one, WrongDevice)}  # nothing else matters on such a card
    unused = {line_key(one.place) for one in found if isinstance(one, UnusedGraph)}
    unique: dict[object, Finding] = {}
    for one in found:
        if isinstance(one, Growth) and one.keeper is None and line_key(one.place) in unused:
            continue  # what grows is that graph
        if one.device not in foreign or isinstance(one, WrongDevice):
            edit, device = one.edit and line_key(one.edit), one.is_mistake and one.device
            unique.setdefault((one.kind, one.cause, line_key(one.place), edit, device), one)
    return list(unique.values())


def _rank(finding: Finding) -> tuple[bool, bool, bool, int]:
    # Outgrown segments are often only a symptom of another finding.
    is_symptom = isinstance(finding, Reserve) and finding.where is Reserve.Where.OUTGROWN
    return not finding.is_mistake, finding.device == "host", is_symptom, -finding.bytes
