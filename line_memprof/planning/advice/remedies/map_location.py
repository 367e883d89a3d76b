"""Loads a checkpoint on the host, from where its weights are copied into the model."""

from __future__ import annotations

import os
from collections.abc import Iterator

from line_memprof.planning.advice.edit import Edit, Evidence, Kind, Proposal
from line_memprof.planning.advice.rewriting import (
    set_argument,
)

KIND = Kind("map_location", "none")


def propose(evidence: Evidence) -> Iterator[Proposal]:
    lines = evidence.outcome.profile.document["lines"]
    allocating = {
        (os.path.realpath(line["file"]), line["lineno"])
        for line in lines
        if any(memory["allocated"] for memory in line["memory"].values())
    }
    for event in evidence.events("load") if evidence.events("load_state_dict") else ():
        if (found := evidence.call(event)) and event.stack[0][:2] in allocating:
            yield Edit(KIND, (set_argument(*found, 1, event.facts["option"], '"cpu"'),))
