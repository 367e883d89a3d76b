"""Keeps Adam's two moments in 8 bits, with bitsandbytes."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator

import libcst as cst

from line_memprof.planning.advice.edit import Edit, Evidence, Kind, Price, Proposal, Untried
from line_memprof.planning.advice.rewriting import (
    Change,
    Import,
    Replace,
    set_keywords,
)

_COST = "results change: the optimizer's state is rounded. It needs bitsandbytes"
KIND = Kind("8bit_optimizer", _COST, Price.OTHER_OPTIMIZER, is_exact=False, group="optimizer")
_CLASSES = {"torch.optim.adam.Adam": "Adam8bit", "torch.optim.adamw.AdamW": "AdamW8bit"}


def propose(evidence: Evidence) -> Iterator[Proposal]:
    adams = [one for one in evidence.events("optimizer") if one.facts["class"] in _CLASSES]
    if not adams or evidence.outcome.device.get("at_peak_kinds", {}).get("optimizer", 0) < evidence.outcome.peak / 100:
        return
    if importlib.util.find_spec("bitsandbytes") is None:
        yield Untried(KIND, "an 8-bit optimizer", "bitsandbytes is not installed")
        return
    changes: list[Change] = []
    for event in adams:
        if found := evidence.call(event):
            source, call = found
            replacement = cst.parse_expression(f"bitsandbytes.optim.{_CLASSES[event.facts['class']]}")
            changes += [Replace(source, call.func, lambda _, new=replacement: new), Import(source, "bitsandbytes")]  # type: ignore[misc]
            changes.append(set_keywords(source, call, fused=None, foreach=None))
    if changes:
        yield Edit(KIND, tuple(changes))
    else:
        yield from evidence.with_options(KIND, evidence.events("training_arguments"), optim='"adamw_bnb_8bit"')
