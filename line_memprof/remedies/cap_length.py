"""Limits the size of the few inputs that set the peak."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.findings import OutsizedInput
from line_memprof.editing.edits import EditKind, Harm, Proposal, in_strengths
from line_memprof.remedies._way import Evidence, Way, finding_of

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


KIND = EditKind("cap_length", group="length")
_MOST_CUT = 0.1  # of the rows
_LEAST_SHORTENING = 0.25
_ROUND, _MOST_FORMS = 64, 16


def ways(evidence: Evidence) -> Iterator[Way]:
    words = "Truncate or split the longest samples (max_length), or batch by total size so that they go alone."
    options = ("max_length", "truncation", "max_seq_length")
    yield Way(words, finding_of(OutsizedInput), functools.partial(_propose, evidence), options)


def _propose(evidence: Evidence, editor: Editor) -> Iterator[Proposal]:
    counts = evidence.document["coverage"].get("row_lengths", []) if "coverage" in evidence.document else []
    if not counts:
        return
    longest, total = counts[-1][0], sum(count for _, count in counts)

    def rows_cut(cap: int) -> int:
        return sum(count for length, count in counts if length > cap)

    caps = [cap for cap in range(_ROUND, longest, _ROUND) if rows_cut(cap) <= _MOST_CUT * total]
    if not caps or caps[0] > (1 - _LEAST_SHORTENING) * longest:
        return
    forms = []
    for cap in reversed(caps[:: len(caps) // _MOST_FORMS + 1]):
        kind = KIND.with_effect(f"{rows_cut(cap):,} of {total:,} rows are cut to {cap:,} tokens", Harm.APPROXIMATION)
        forms.append(((longest - cap) / (longest - caps[0]), _capped(kind, cap, evidence, editor)))
    yield in_strengths(forms)


def _capped(kind: EditKind, cap: int, evidence: Evidence, editor: Editor) -> Proposal:
    if calls := evidence.calls("llama_factory_data"):
        return editor.set_options(kind, (calls, {"cutoff_len": cap}))
    if calls := [
        call for call in evidence.calls("training_arguments") if "max_length" in call.options["accepts"].split()
    ]:
        return editor.set_options(kind, (calls, {"max_length": cap}))
    if calls := [call for call in evidence.calls("tokenizing") if call.is_direct]:
        places = [
            editor.places(call, *option) for call in calls for option in (("truncation", True), ("max_length", cap))
        ]
    else:
        places = [editor.options.wherever(["max_length", "max_seq_length"], ..., cap)]
    return editor.in_turn(kind, f"max_length={cap} ({kind.effect})", places, lambda calls: True)
