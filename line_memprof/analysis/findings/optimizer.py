"""A peak that the scratch of an optimizer's step sets."""

from __future__ import annotations

from line_memprof.analysis import paths
from line_memprof.analysis.findings.notable import is_notable, main_path, total, worst_moments
from line_memprof.data.blocks import Origin
from line_memprof.data.findings import Finding, OptimizerScratch
from line_memprof.data.recording import Recording


def find(recording: Recording) -> list[Finding]:
    findings: list[Finding] = []
    for worst in worst_moments(recording):
        scratch = [one for one in worst.blocks if one.in_optimizer and one.kind in ("temporary", "other")]
        if worst.census.phase != "optimizer" or not scratch:
            continue
        # Without the scratch, another phase would have the peak.
        others = [
            peak for phase, peak in (recording.devices[worst.device].phases or {}).items() if phase != "optimizer"
        ]
        saving = min(total(scratch), worst.census.level - max(others, default=0))
        if is_notable(recording, worst.device, saving):
            path, arguments = main_path(scratch), paths.landmark(recording, Origin.MAKES_TRAINER)
            findings.append(
                OptimizerScratch(
                    place=paths.locations_on(recording, path)[0].place,
                    edit=arguments
                    or paths.landmark(recording, Origin.MAKES_OPTIMIZER)
                    or paths.users_line(recording, path),
                    device=worst.device,
                    bytes=saving,
                    share=saving / worst.census.level,
                )
            )
    return findings
