"""A process that has blocks, or only a context, on a card that it does not work on."""

from __future__ import annotations

from line_memprof.analysis import paths
from line_memprof.analysis.findings.notable import main_path, total, worst_moments
from line_memprof.data.blocks import Origin
from line_memprof.data.findings import Finding, WrongDevice
from line_memprof.data.recording import ROOT, Recording

_LARGEST_CONTEXT = 2**30
_SHARE_OF_ONE_LINE = 0.75


def find(recording: Recording) -> list[Finding]:
    moments = list(worst_moments(recording))
    own = [name for name, history in recording.devices.items() if history.ran_model]
    # A job may run out of memory before any model has run. Then a rank's own card is the one with its weights.
    own = own or [one.device for one in moments if any(blocks.kind == "parameter" for blocks in one.blocks)]
    own = own or [name for name, history in recording.devices.items() if history.peak]
    if len(own) != 1:
        return []
    findings: list[Finding] = []
    for worst in moments if recording.is_one_of_several else ():  # a lone process may use a second card on purpose
        if worst.device != own[0] and worst.blocks:
            path = main_path(worst.blocks)
            is_loaded = any(
                one.origin in (Origin.LOADED, Origin.CHECKPOINT) for one in worst.blocks if one.path == path
            )
            findings.append(
                WrongDevice(
                    place=paths.locations_on(recording, path)[0].place,
                    edit=paths.users_line(recording, path),
                    device=worst.device,
                    bytes=total(worst.blocks),
                    is_loaded=is_loaded,
                    works_on=own[0],
                )
            )
    return findings or _bare_contexts(recording, own[0])  # a copy from another card can start them all


def _bare_contexts(recording: Recording, own: str) -> list[Finding]:
    findings: list[Finding] = []
    for device, history in recording.devices.items():
        if device == own or history.peak != 0:
            continue
        taken = {
            at: path.holdings[device].outside for at, path in enumerate(recording.paths) if device in path.holdings
        }
        path = max(taken, key=lambda at: taken[at], default=ROOT)
        # A library with an allocator of its own may be at work there. Then the card has far more than a context.
        if path != ROOT and 0 < sum(taken.values()) <= min(_LARGEST_CONTEXT, taken[path] / _SHARE_OF_ONE_LINE):
            findings.append(
                WrongDevice(
                    place=paths.locations_on(recording, path)[0].place,
                    edit=paths.users_line(recording, path),
                    device=device,
                    bytes=taken[path],
                    works_on=own,
                    has_only_context=True,
                )
            )
    return findings
