"""Computes in bfloat16, while the weights stay in float32."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.planning.advice.edit import Edit, Evidence, Kind, Price, Proposal
from line_memprof.planning.advice.rewriting import (
    Change,
    Enclose,
    Import,
)
from line_memprof.planning.events import Event

KIND = Kind("bf16_autocast", "results change: it computes in bfloat16", Price.LOWER_PRECISION, is_exact=False)
_FIRST_WITH_BFLOAT16 = (8, 0)


def propose(evidence: Evidence) -> Iterator[Proposal]:
    forwards = [one for one in evidence.events("forward") if one.facts["is_float32"]]
    if not forwards or evidence.card.capability < _FIRST_WITH_BFLOAT16:
        return
    if trainers := evidence.events("training_arguments"):
        plain = [one for one in trainers if not (one.facts["bf16"] or one.facts["fp16"])]
        yield from evidence.with_options(KIND, plain, bf16="True")
    elif trainers := evidence.events("lightning_trainer"):
        yield from evidence.with_options(KIND, trainers, precision='"bf16-mixed"')
    elif changes := tuple(_around_forward_and_loss(evidence, forwards)):
        yield Edit(KIND, changes)


def _around_forward_and_loss(evidence: Evidence, forwards: list[Event]) -> Iterator[Change]:
    for site in dict.fromkeys(one.stack[0] for one in evidence.events("backward") if one.stack):
        if not (found := evidence.statement(site)):
            continue
        source, backward = found
        block = list(source.block_of(backward).body)
        before = block[: block.index(backward)]
        lines = {one.lineno for event in forwards for one in event.stack if one.file == source.path}
        if first := next((one for one in before if any(source.covers(one, lineno) for lineno in lines)), None):
            yield Enclose(source, first, before[-1], 'torch.autocast("cuda", torch.bfloat16)')
            yield Import(source, "torch")
