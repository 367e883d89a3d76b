"""Splits each batch into parts whose gradients are summed, where the framework has an option for that."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from line_memprof.planning.advice.edit import Edit, Evidence, Kind, Price, Proposal
from line_memprof.planning.advice.rewriting import (
    set_argument,
    set_keywords,
)

_COST = "slower; batch statistics, dropout and the count of batches change"
KIND = Kind("smaller_batch", _COST, Price.SMALLER_BATCH, is_exact=False, group="batch")
_MOST_RUNGS = 4


def propose(evidence: Evidence) -> Iterator[Proposal]:
    for event in evidence.events("training_arguments")[:1]:
        size, parts = event.facts["per_device_train_batch_size"], event.facts["gradient_accumulation_steps"]
        for kind, factor in _rungs(size):
            options = {"per_device_train_batch_size": size // factor, "gradient_accumulation_steps": parts * factor}
            yield from evidence.with_options(kind, [event], **{name: str(value) for name, value in options.items()})
    loaders = [one for one in evidence.events("loader") if one.is_direct and one.facts["batch_size"]]
    for event in evidence.events("lightning_trainer")[:1]:
        size = loaders[0].facts["batch_size"] if loaders else 1
        calls = dict.fromkeys(filter(None, (evidence.call(one) for one in loaders if one.facts["batch_size"] == size)))
        for kind, factor in _rungs(size) if calls and (trainer := evidence.call(event)) else ():
            assert trainer
            changes = [set_argument(source, call, 1, "batch_size", str(size // factor)) for source, call in calls]
            parts = str(event.facts["accumulation"] * factor)
            yield Edit(kind, (*changes, set_keywords(*trainer, accumulate_grad_batches=parts)))


def _rungs(size: int) -> list[tuple[Kind, int]]:
    """Factors that divide the batch, each at least twice the one before. The last leaves one row."""
    factors = [1]
    for factor in range(2, size + 1):
        if size % factor == 0 and factor >= 2 * factors[-1]:
            factors.append(factor)
    factors = list(dict.fromkeys([*factors[1:_MOST_RUNGS], size])) if size > 1 else []
    return [(dataclasses.replace(KIND, rung=rung), factor) for rung, factor in enumerate(factors)]
