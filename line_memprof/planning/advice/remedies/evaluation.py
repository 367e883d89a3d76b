"""Has Trainer move each evaluated batch's outputs to the host."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.planning.advice.edit import Evidence, Kind, Price, Proposal

KIND = Kind("eval_accumulation_steps", "a copy to the host for each evaluated batch", Price.SOME_TIME)


def propose(evidence: Evidence) -> Iterator[Proposal]:
    trainers = [one for one in evidence.events("training_arguments") if one.facts["eval_accumulation_steps"] != 1]
    if evidence.events("inference"):
        yield from evidence.with_options(KIND, trainers, eval_accumulation_steps="1")
