"""Float32 copies of half-precision tensors, and weights that were recast to twice their size."""

from __future__ import annotations

from collections import defaultdict

from line_memprof.analysis import paths
from line_memprof.analysis.findings.notable import SHARE, main_path, total, worst_moments
from line_memprof.data.blocks import Blocks, Origin
from line_memprof.data.findings import Finding, Upcast
from line_memprof.data.recording import Recording


def find(recording: Recording) -> list[Finding]:
    findings: list[Finding] = []
    for worst in worst_moments(recording):
        by_line: dict[tuple[int | None, bool], list[Blocks]] = defaultdict(list)
        for blocks in filter(_is_upcast, worst.blocks):
            by_line[recording.paths[blocks.path or 0].location, blocks.kind == "parameter"].append(blocks)
        for (_, is_of_weights), group in by_line.items():
            path, count = main_path(group), sum(one.count for one in group)
            line = paths.locations_on(recording, path)[0]
            # A library's layers widen their inputs on purpose, and its user cannot change that.
            is_by_design = line.function["library"] and count > 1 and not is_of_weights
            is_chance = count == 1 and not group[0].is_upcast  # sizes alone do not prove one recast
            if worst.share_of(group) >= SHARE and not is_by_design and not is_chance:
                upcast = Upcast(
                    place=line.place,
                    edit=paths.users_line(recording, path),
                    device=worst.device,
                    bytes=total(group),
                    is_mistake=is_of_weights,
                    count=count,
                    is_of_weights=is_of_weights,
                    largest=max(group, key=lambda one: one.block_bytes),
                    share_of_peak=worst.share_of(group),
                )
                findings.append(upcast)
    return findings


def _is_upcast(blocks: Blocks) -> bool:
    """Master weights, and whatever else an optimizer keeps or makes, have to be float32."""
    is_optimizers = (
        blocks.origin is Origin.MASTER_WEIGHT or blocks.kind in ("optimizer", "gradient") or blocks.in_optimizer
    )
    is_librarys = blocks.origin in (Origin.GATHERED, Origin.REDUCING, Origin.LOSS)
    return (blocks.is_upcast or blocks.origin is Origin.WIDENED_WEIGHT) and not is_optimizers and not is_librarys
