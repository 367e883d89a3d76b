"""What all of a process's loops share, and the account of what its trial did not reach."""

from __future__ import annotations

import contextlib
import os
import time
from collections import Counter
from collections.abc import Iterator
from types import ModuleType
from typing import Any, Protocol

from line_memprof import origins
from line_memprof.abridging import shapes
from line_memprof.abridging.instrumenting import Site
from line_memprof.abridging.meter import Meter
from line_memprof.abridging.trends import Key, Kind, Reading, Trend
from line_memprof.data.schema import Coverage, Place, Unreached
from line_memprof.import_hook import when_imported
from line_memprof.sources.live.call_sites import place_of, programs_frames
from line_memprof.tracing._tracer import Tracer
from line_memprof.tracing.connection import connection

_PATIENCE_SECONDS = 2  # for which passes that could be skipped are still run, so that a short job runs whole
_SECONDS_IN_AN_UNKNOWN_LOOP, _FEWEST_STEPS_THERE = 15, 8
_MOST_READINGS = 10_000
_MOST_JUMPS = 5000  # more would mean that ever new things come due


class Stop(Protocol):
    def __call__(self, *, is_complete: bool) -> None: ...


class Abridger:
    def __init__(self, tracer: Tracer, stop: Stop) -> None:
        self.meter, self.stop = Meter(tracer), stop
        self.is_listening = False  # not until CUDA has started, and not while a batch is being made
        self.is_skipping = False
        self.readings: dict[Key, Reading] = {}
        self.serial = 0  # of the latest reading
        self.owed: dict[Key, float] = {}  # to each counter, for the passes that were skipped
        self.entered: set[tuple[str, int]] = set()  # branches, by their file and the line of their first call
        self.moving_indices: set[Site | None] = set()
        self.era = 0  # it rises when passes become larger. Each loader then gives its largest batches again
        self.fetches = 0  # of batches, from any loader
        # For each loader: the serials at which it began, and at which it last had its largest batches still to give.
        self.unsettled: dict[Key, tuple[int, int]] = {}
        self.row_lengths: Counter[int] = Counter()  # of the largest data set that has them
        self._largest_batch: tuple[float, str | None] = 0, None
        self._is_fetching = self._is_worker = False
        self._patience: float = _PATIENCE_SECONDS
        self._skipped_passes = self._jumps = 0
        self._doubts: dict[object, Unreached] = {}
        self._jumped: dict[Site, dict[Key, Trend]] = {}
        self._places: dict[Site, tuple[int, tuple[int, ...] | None]] = {}  # with the id of the collection
        self._progress = time.monotonic(), 0  # when a loop that we know last made a pass, and the steps since then
        connection.on_cuda_start.append(self._listen)
        os.register_at_fork(after_in_child=self._forget_in_worker)
        when_imported("torch.optim.optimizer", self._count_steps)

    def _listen(self) -> None:
        self.is_listening = not self._is_fetching
        self.note_progress()

    def _forget_in_worker(self) -> None:
        self._is_worker = connection.cuda_started
        self.is_listening &= not self._is_worker

    def may_listen(self) -> bool:
        """For a loop, which may begin before CUDA does."""
        return not (self._is_fetching or self._is_worker)

    @contextlib.contextmanager
    def fetching(self) -> Iterator[None]:
        """A data set's own indices and counters say nothing about the loop that it feeds."""
        was_fetching, self._is_fetching, self.is_listening = self._is_fetching, True, False
        try:
            yield
        finally:
            self._is_fetching, self.is_listening = was_fetching, connection.cuda_started and not was_fetching

    @contextlib.contextmanager
    def skipping(self) -> Iterator[None]:
        self.is_skipping = True
        try:
            yield
        finally:
            self.is_skipping = False

    def note(self, key: Key, kind: Kind, value: float, targets: tuple[int, ...] | None = ()) -> None:
        if len(self.readings) > _MOST_READINGS:  # the program counts in ever new objects
            self.readings = {kept: self.readings[kept] for kept in self.owed if kept in self.readings}
        self.serial += 1
        self.readings[key] = Reading(kind, value, targets, self.serial)

    def places_to_visit(self, site: Site, collection: Any) -> tuple[int, ...] | None:
        """A collection is looked through only once its index has moved from one pass to the next."""
        if site not in self.moving_indices or not origins.is_users(site[1]):
            return ()
        if self._places.get(site, (0,))[0] != id(collection):
            self._places[site] = id(collection), shapes.places_of_largest(collection)
        return self._places[site][1]

    def spend_patience(self, seconds: float) -> bool:
        self._patience -= seconds
        return self._patience > 0

    def note_jump(self, loop: Site, passes: int, trends: dict[Key, Trend]) -> None:
        self._skipped_passes += passes
        self._jumped[loop], self._jumps = trends, self._jumps + 1
        if self._jumps > _MOST_JUMPS:
            self.stop(is_complete=False)

    def note_batch(self, description: str, size: float) -> None:
        if size > self._largest_batch[0]:
            self._largest_batch = size, description

    def note_progress(self) -> None:
        self._progress = time.monotonic(), 0

    def is_in_unknown_loop(self, passes: int) -> bool:
        """One that is in a library or a comprehension, and has gone on for long."""
        return passes >= _FEWEST_STEPS_THERE and time.monotonic() - self._progress[0] > _SECONDS_IN_AN_UNKNOWN_LOOP

    def _count_steps(self, module: ModuleType) -> None:
        def after_step(*_: object) -> None:
            since, steps = self._progress
            self._progress = since if steps else time.monotonic(), steps + 1
            if self.is_in_unknown_loop(steps - 2):  # a loader there gets the first chance, to end its epoch
                self.stop(is_complete=False)

        module.register_optimizer_step_post_hook(after_step)

    def place_of(self, site: Site | None) -> Place:
        """A library's loop goes by the user's line that is running it."""
        if site and (origins.is_users(site[1]) or origins.is_placeholder(site[1])):
            return {"file": site[1], "function": site[2], "lineno": site[3]}
        return place_of(programs_frames()[0])

    def doubt(self, site: Site | None, reason: str) -> None:
        place = self.place_of(site)
        self._doubts[(*place.values(), reason)] = {**place, "reason": reason}

    def coverage(self) -> Coverage:
        return Coverage(
            not_reached=[*self._doubts.values(), *self._unforeseen_branches()],
            skipped_passes=self._skipped_passes,
            skipped_steps=self.meter.jumps,
            largest_batch=self._largest_batch[1],
            projection=self.meter.projection(),
            row_lengths=sorted(map(list, self.row_lengths.items())),
        )

    def _unforeseen_branches(self) -> list[Unreached]:
        """Those that never ran, and that wait for a number which no jump could bring forward, such as the time."""
        found: dict[tuple[str, int], Unreached] = {}
        for (site, _), trend in (entry for trends in self._jumped.values() for entry in trends.items()):
            is_foreseen = trend.is_regular and trend.stuck_until is None
            if site and trend.has_varied and len(trend.sides) == 1 and not is_foreseen:
                _, file, function, _, _, guarded = site
                for line in (line for line in guarded if (file, line) not in self.entered):
                    found[file, line] = {"file": file, "function": function, "lineno": line, "reason": "branch"}
        return list(found.values())
