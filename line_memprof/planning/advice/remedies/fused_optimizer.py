"""Steps all weights in one kernel, which needs no scratch copies of them."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.planning.advice.edit import Evidence, Kind, Proposal

KIND = Kind("fused_optimizer", "none; usually faster", group="optimizer")


def propose(evidence: Evidence) -> Iterator[Proposal]:
    unfused = [one for one in evidence.events("optimizer") if one.facts["can_fuse"]]
    trainers = [one for one in evidence.events("training_arguments") if one.facts["optim"] == "adamw_torch"]
    if unfused and trainers and not any(one.is_direct for one in unfused):
        yield from evidence.with_options(KIND, trainers, optim='"adamw_torch_fused"')
    else:
        yield from evidence.with_options(KIND, unfused, fused="True", foreach=None)
