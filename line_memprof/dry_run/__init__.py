"""Runs a program on pretend GPUs: torch's real allocator, above a stand-in for the CUDA runtime."""

import os

CARD_VARIABLE = "LINE_MEMPROF_DRY_RUN"
START_VARIABLE = "LINE_MEMPROF_DRY_RUN_START"


def is_active() -> bool:
    return CARD_VARIABLE in os.environ


def warnings(since: float, peaks: dict[int, int]) -> list[str]:
    """What the dry run could not know, for a profile that began at that `time.monotonic` and has these peaks."""
    if not is_active():
        return []
    from line_memprof.dry_run import doubts

    return doubts.warnings(since, peaks)
