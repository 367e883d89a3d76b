"""Lets gradients share DDP's buckets."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from line_memprof.planning.advice.edit import Edit, Evidence, Kind, Proposal
from line_memprof.planning.advice.rewriting import (
    Import,
    set_keywords,
)
from line_memprof.planning.advice.source import keyword_of

KIND = Kind("gradient_as_bucket_view", "none")


def propose(evidence: Evidence) -> Iterator[Proposal]:
    copying = [one for one in evidence.events("ddp") if not one.facts["views"]]
    trainers = [one for one in evidence.events("lightning_trainer") if one.facts["strategy"] == "DDPStrategy"]
    if not (copying and trainers and (found := evidence.call(trainers[0]))):
        yield from evidence.with_options(KIND, copying, gradient_as_bucket_view="True")
        return
    source, call = found
    strategy, module = keyword_of(call, "strategy"), f"{trainers[0].facts['package']}.strategies"
    if strategy and isinstance(strategy.value, cst.Call):
        yield Edit(KIND, (set_keywords(source, strategy.value, gradient_as_bucket_view="True"),))
    elif strategy is None or source.code(strategy.value)[1:-1] in ("ddp", "auto"):
        value = f"{module}.DDPStrategy(gradient_as_bucket_view=True)"
        yield Edit(KIND, (set_keywords(source, call, strategy=value), Import(source, module)))
