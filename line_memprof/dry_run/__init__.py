"""Runs a program on pretend GPUs: torch's real allocator, above a stand-in for the CUDA runtime."""

from __future__ import annotations

import functools
import os
import sys
from typing import TYPE_CHECKING, Any

from line_memprof import real_files

if TYPE_CHECKING:
    from line_memprof.data.recording import Recording

CARD_VARIABLE = "LINE_MEMPROF_DRY_RUN"
PEERS_VARIABLE = "LINE_MEMPROF_DRY_RUN_PEERS"  # the world size, where the other ranks are copies of this one
NETWORK_VARIABLE = "LINE_MEMPROF_DRY_RUN_NETWORK"  # set with --allow-network
OTHER_VALUES_VARIABLE = "LINE_MEMPROF_DRY_RUN_OTHER_VALUES"  # see csrc/dry_run/operators/other_values.h
STATE_VARIABLE = "LINE_MEMPROF_DRY_RUN_STATE"  # see sources/live/state.py
DOWNLOAD_VARIABLE = "LINE_MEMPROF_DOWNLOAD_WEIGHTS"


def is_active() -> bool:
    return CARD_VARIABLE in os.environ


@functools.cache
def runtime() -> Any:
    """The preloaded library: the pretend GPU, and the guard."""
    import ctypes

    return ctypes.CDLL(None)


def report_held_back() -> None:
    """For a process that is about to end without running its exit handlers, where this is otherwise done."""
    if real_files.scratch_folder:
        runtime().line_memprof_report_held_back()


def why_unused() -> str:
    """What to do about a program that never used the pretend GPUs."""
    count = int(os.environ[CARD_VARIABLE].split()[0])
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    first = (chosen or "").partition(",")[0].strip()
    if first.isdecimal() and int(first) >= count:
        return (
            f"It set CUDA_VISIBLE_DEVICES={chosen}, and the dry run has {count} GPU{'s' * (count > 1)}. "
            f"Add --gpu-count {max(int(one) for one in str(chosen).split(',') if one.strip().isdecimal()) + 1}."
        )
    if chosen is not None and not first.isdecimal():
        return f"It set CUDA_VISIBLE_DEVICES={chosen!r}, which names none of the pretend GPUs. Leave that unset."
    return "The pretend GPU was there to use: put the model and its inputs on a CUDA device."


def assess(recording: Recording, since: float) -> list[str]:
    """Adds what the dry run could not know to a profile that began at that `time.monotonic`. Gives the warnings."""
    if not is_active() or "torch" not in sys.modules:
        return []
    from line_memprof.dry_run import doubts

    return doubts.assess(recording, since)
