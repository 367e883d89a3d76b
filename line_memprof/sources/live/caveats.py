"""What a reader has to know about how complete a live Recording is."""

from __future__ import annotations

from line_memprof.sources.live.locations import LedgerStruct
from line_memprof.tracing import _tracer
from line_memprof.tracing.compiled import dynamo
from line_memprof.tracing.compiled.follower import Follower
from line_memprof.tracing.connection import connection
from line_memprof.tracing.watchlist import Watchlist

_FLAGS = {
    "abridged": "The process had to end before all was saved. This profile has the largest owners only, and counts the "
    "rest as allocated outside profiled lines. Profile less code, with -p or -l.",
    "saw_fault": "The profiler ran out of host memory and lost events. Profile less code, with -p or -l.",
    "saw_miscount": "The allocator's total changed without a matching event, so some lines' figures are off. "
    "Set the allocator's options before the program starts, not while it runs.",
}
NO_EVENT_FOR_FAILURE = "CUDA ran out of memory, but the allocator reported no event, so the holders are not known."
UNKNOWN_PINNED = "Pinned host memory was not measured, since this torch lays it out differently. Upgrade line_memprof."
_FROM_CARD_TOTALS, _DRIVER_SILENT = 1, 2  # OutsideDoubt in csrc/ledger/outside.h


def knows_outside() -> bool:
    return not _tracer.outside_doubts() & _DRIVER_SILENT


def of_outside() -> list[str]:
    if not knows_outside():
        return [
            "Memory outside the allocator is on no line, since NVML did not answer. "
            "In a container, add `utility` to NVIDIA_DRIVER_CAPABILITIES."
        ]
    return [
        "The driver did not say which memory is this process's, so the lines' bytes outside the allocator may include "
        "what other processes took meanwhile. Run alone on the card, or in a container with --pid=host."
    ] * bool(_tracer.outside_doubts() & _FROM_CARD_TOTALS)


def of_tracing(watchlist: Watchlist, report: LedgerStruct) -> list[str]:
    warnings = [text for flag, text in _FLAGS.items() if report[flag]]
    if watchlist.tracer.fault:
        warnings.append(
            f"The profiler met a {watchlist.tracer.fault} while looking at some code or modules. So their memory may "
            "be on their callers, and remedies may be missing. To see such code, name it with -p or in LineProfiler()."
        )
    if _tracer.switches_may_be_missed():
        warnings.append(
            "The program replaced greenlet's trace function. Unless its own calls the one that `greenlet.settrace` "
            "returned, memory may be on another greenlet's lines."
        )
    return warnings


def of_targets(watchlist: Watchlist, report: LedgerStruct) -> list[str]:
    if watchlist.is_empty and not watchlist.problems and not (watchlist.may_be_empty and connection.has_watched_code):
        return ["No code was profiled. Name a function, mark one with @profile, or use `with LineProfiler():`."]
    ran = watchlist.follower.compiled | report["functions_run"]
    hint = ", or left nothing in the compiled graphs that ran" if dynamo.has_compiled() else ""
    return watchlist.problems + [
        f"{label} never ran while the profiler was on{hint}. Check that the program calls this very code, "
        "and not an override or another implementation."
        for label, indexes in list(watchlist.targets.items())
        if not indexes & ran
    ]


def of_compiling(follower: Follower) -> list[str]:
    warnings = []
    if unseen := follower.unseen:
        warnings.append(
            f"{_some(unseen)} ran compiled by torch.compile, in a way that hides its lines, so that memory is not on "
            "the lines that allocate it. For CUDA graphs, turn the profiler on before they are captured. Else use "
            "Inductor's Python wrapper, or set TORCH_COMPILE_DISABLE=1 to see the lines of the uncompiled program."
        )
    if follower.stale:
        warnings.append(
            f"Inductor's cache has {_some(follower.stale)} as compiled from other source. Lines that could not be "
            "matched have their memory on the function's first line. Set TORCHINDUCTOR_FORCE_DISABLE_CACHES=1."
        )
    return warnings


def _some(names: set[str]) -> str:
    return ", ".join(sorted(names)[:5]) + " and others" * (len(names) > 5)


def refusal_notice(addresses: list[str]) -> str:
    named = ", ".join(addresses[:3]) + " and others" * (len(addresses) > 3)
    return f"The dry run sent nothing to {named}. Add --allow-network to let the program reach them."
