"""Measures how far one test raises CUDA memory, and words the result. `pytest_plugin` joins this to pytest."""

from __future__ import annotations

import gc
import importlib.util
import io
import sys
from functools import cached_property
from typing import ClassVar, TypedDict

from line_memprof import dry_run, internals
from line_memprof.api.profiler import LineProfiler
from line_memprof.api.results import Profile
from line_memprof.data.places import short_place
from line_memprof.reports.explanations import write_owner
from line_memprof.reports.owners import peak_owners
from line_memprof.reports.text import DRY_RUN_NOTICE, write_notices
from line_memprof.sizes import readable
from line_memprof.terminal import Terminal
from line_memprof.tracing._tracer import totals_by_device
from line_memprof.tracing.connection import Access, connection
from line_memprof.tracing.watchlist import Region

_MOST_OWNERS = 8
_NO_EVENTS = (
    "The cudaMallocAsync backend reports no peak. To have one, remove backend:cudaMallocAsync from "
    "PYTORCH_CUDA_ALLOC_CONF."
)
_NO_GPU = "There is no GPU, so the test cannot have used one. Run it on a pretend GPU: memprof --dry-run -l -m pytest"


class DeviceRise(TypedDict):
    rise: int
    peak: int
    owner: str  # the line that holds most of the peak, if the test's lines hold any


class Result(TypedDict):
    limit: int | None
    dry_run: bool
    problem: str | None  # why there are no figures
    warnings: list[str]
    devices: dict[str, DeviceRise]


class Measurement:
    _tidy_levels: ClassVar[list[int]] = []  # each device's bytes after the last collection

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._profiler = LineProfiler()
        self._profiler.watchlist.add_region(Region())

    def begin(self) -> None:
        # A collection takes about 0.1 s. A test with no limit does without, unless the one before left memory behind.
        connection.want(explain=False)
        if connection.cuda_started and (self._limit is not None or _allocated_by_device() != Measurement._tidy_levels):
            _release_leftovers()
            Measurement._tidy_levels = _allocated_by_device()
        self._profiler.enable()

    def end(self, error: BaseException | None) -> None:
        self._profiler.end_with(error)

    @cached_property
    def _profile(self) -> Profile:
        return self._profiler.get_stats(quick=True)

    @cached_property
    def _problem(self) -> str | None:
        document, report = self._profile.document, self._profiler.watchlist.tracer.report()
        if connection.access is Access.TOTALS:  # even with no device: memory may have come and gone within a line
            return _NO_EVENTS
        if report["saw_uncached"] or report["saw_fault"] or not document["measured"]:
            return " ".join(document["warnings"])
        return None if document["devices"] or _has_gpu() else _NO_GPU

    def outcome(self) -> Result:
        document = self._profile.document
        devices: dict[str, DeviceRise] = {}
        for name, device in document["devices"].items():
            if device["peak"] is not None and not self._problem:
                places = [short_place(owner.via or owner.line) for owner in peak_owners(self._profile, name)[:1]]
                rise = device["peak"] - device["start"]
                devices[name] = {"rise": rise, "peak": device["peak"], "owner": "".join(places)}
        return {
            "limit": self._limit,
            "dry_run": document["dry_run"],
            "problem": self._problem,
            "warnings": document["warnings"] if devices else [],
            "devices": devices,
        }

    def complaint(self) -> str | None:
        """Why the test fails its limit, if it does."""
        if self._limit is None:
            return None
        if self._problem:
            return f"The CUDA memory limit of {readable(self._limit)} could not be checked. {self._problem}"
        over = {name: one["rise"] for name, one in self.outcome()["devices"].items() if one["rise"] > self._limit}
        if not over:
            return None
        terminal = Terminal(text := io.StringIO())
        for name, rise in over.items():
            excess, limit = readable(rise - self._limit), readable(self._limit)
            terminal.line(f"CUDA memory on {name} rose by {readable(rise)}: {excess} over the limit of {limit}.")
            self._write_owners(name, terminal)
        write_notices(self._profile, terminal)
        return text.getvalue().rstrip()

    def _write_owners(self, device: str, terminal: Terminal) -> None:
        terminal.line("At the peak, these lines held:")
        owners = peak_owners(self._profile, device)
        for owner in owners[:_MOST_OWNERS]:
            write_owner(f"{readable(owner.bytes):>11}  ", owner, terminal)
        if rest := owners[_MOST_OWNERS:]:
            terminal.line(f"{readable(sum(owner.bytes for owner in rest)):>11}  {len(rest)} more")
        if unowned := self._profile.document["devices"][device]["at_peak_unprofiled"]:
            terminal.line(f"{readable(unowned):>11}  allocated outside profiled lines")


def _release_leftovers() -> None:
    """An earlier test's garbage, freed during this one, would hide as much of this one's rise."""
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):  # pytest is about to drop them too
        vars(sys).pop(name, None)
    gc.collect()


def _has_gpu() -> bool:
    if connection.cuda_started or dry_run.is_active():
        return True
    if importlib.util.find_spec("torch") is None:
        return False
    import torch

    # The test may have mocked the public functions. Unlike the driver, NVML leaves the process able to fork.
    by_nvml = internals.DEVICE_COUNT_BY_NVML.get()
    count = (by_nvml() if by_nvml else -1) if torch.version.cuda else 0
    return bool(count if count >= 0 else torch.cuda.is_available())


def listing(outcomes: list[tuple[str, Result]]) -> str:
    """A row for each test and device, largest rise first."""
    ranked: list[tuple[int, str, list[str]]] = []
    for test, outcome in outcomes:
        limit = "" if outcome["limit"] is None else readable(outcome["limit"])
        # Memory that merely sat on a device throughout is not this test's.
        used = {name: one for name, one in outcome["devices"].items() if one["rise"] or one["owner"]}
        for name, one in used.items():
            row = [readable(one["rise"]), limit, readable(one["peak"]), name, test, one["owner"]]
            ranked.append((-one["rise"], test, row))
        if not used:
            ranked.append((0, test, [readable(None if outcome["problem"] else 0), limit, "", "", test, ""]))

    terminal = Terminal(text := io.StringIO())
    if ranked:
        titles = ["Rise", "Limit", "Peak", "Device", "Test", "Largest owner"]
        terminal.table(titles, [row for _, _, row in sorted(ranked)], left=3)
    else:
        terminal.line("No test was measured.")
    notices = [DRY_RUN_NOTICE for _, outcome in outcomes if outcome["dry_run"]]
    notices += [f"Unknown: {outcome['problem']}" for _, outcome in outcomes if outcome["problem"]]
    notices += [f"Warning: {warning}" for _, outcome in outcomes for warning in outcome["warnings"]]
    for notice in dict.fromkeys(notices):
        terminal.line(notice)
    return text.getvalue()


def _allocated_by_device() -> list[int]:
    return [allocated for allocated, _ in totals_by_device()]
