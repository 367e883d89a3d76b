"""Lets the allocator grow its segments, so that its cache is not split up."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.planning import trial
from line_memprof.planning.advice.edit import Edit, Evidence, Kind, Proposal, Untried
from line_memprof.planning.advice.rewriting import (
    Prologue,
)

KIND = Kind("expandable_segments", "none to speak of")


def propose(evidence: Evidence) -> Iterator[Proposal]:
    ((variable, settings),) = trial.with_expandable_segments().items()
    if source := evidence.source(evidence.main_file) if evidence.main_file else None:
        value = repr(settings).replace("'", '"')
        yield Edit(KIND, (Prologue(source, f'import os\nos.environ["{variable}"] = {value}'),))
    else:
        yield Untried(KIND, f"{variable}={settings}", "the job has no script in the current folder")
