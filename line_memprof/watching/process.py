"""One process of a watched job, as its file shows it."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from datetime import datetime
from typing import Literal

import psutil

from line_memprof.data.places import LineKey, line_key
from line_memprof.data.profile import ProfileData, room_for_allocator
from line_memprof.data.schema import Run
from line_memprof.reports.owners import Owner, live_owners
from line_memprof.watching.history import Climb, History, Sample

State = Literal["running", "quiet", "ended", "gone"]

SECONDS_TO_ANSWER = 2  # in which a job that is still running replaces an old file
_LEAST_QUIET_SECONDS, _MISSED_SAVES = 10, 3


class Process:
    def __init__(self, profile: ProfileData, run: Run) -> None:
        self.histories: dict[str, History] = defaultdict(History)
        self._saves = 0
        self._is_missing = False
        self._was_present = False
        self.update(profile, run)

    def update(self, profile: ProfileData, run: Run) -> None:
        self.profile, self.run = profile, run
        self.owners: dict[str, list[Owner]] = {name: live_owners(profile, name) for name in profile.document["devices"]}
        self._seen = time.monotonic()
        self._saves += 1
        # A file that was there before we came may be hours old, and an exit frees what had grown.
        is_recent = self._saves > 1 or abs(time.time() - self.saved_at.timestamp()) < SECONDS_TO_ANSWER
        if run["ending"] == "running" and is_recent:
            for name, device in profile.document["devices"].items():
                lines: dict[LineKey, int] = defaultdict(int)
                for owner in self.owners[name]:
                    lines[line_key(owner.line)] += owner.bytes
                self.histories[name].add(Sample(run["seconds"], device["end"], device["peak"] or 0, lines))

    def look_for_process(self) -> None:
        """Before the file is read, so that a last save is never taken for a death."""
        is_here = self.run.get("hostname") == os.uname().nodename
        is_present = is_here and _is_alive(self.run["pid"])
        self._was_present |= is_present
        # One that saves and cannot be seen is in another container.
        is_unseen_and_silent = self._saves == 1 and self.silent_seconds > SECONDS_TO_ANSWER
        self._is_missing = is_here and not is_present and (self._was_present or is_unseen_and_silent)

    @property
    def saved_at(self) -> datetime:
        return datetime.fromtimestamp(datetime.fromisoformat(self.run["started"]).timestamp() + self.run["seconds"])

    @property
    def silent_seconds(self) -> float:
        return time.monotonic() - self._seen

    def state(self, asked_every: float | None) -> State:
        if self.run["ending"] != "running":
            return "ended"
        if self._is_missing:
            return "gone"
        period = min(filter(None, (asked_every, self.run.get("interval"))), default=0)
        return "quiet" if self.silent_seconds > max(_MISSED_SAVES * period, _LEAST_QUIET_SECONDS) else "running"

    def history(self, device: str) -> History | None:
        """None until there are two saves to compare."""
        history = self.histories.get(device)
        return history if history and history.seconds > 0 else None

    def climb(self, device: str) -> Climb | None:
        history = self.history(device)
        return history.climb() if history and self.run["ending"] == "running" else None

    def seconds_until_full(self, device: str) -> float | None:
        footprint, card = self.profile.document["devices"][device].get("footprint"), self.run["cards"].get(device)
        room = room_for_allocator(footprint) if footprint else card["capacity"] if card else None
        climb = self.climb(device)
        return climb.seconds_to(room) if climb and room else None


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE  # that has ended, and its parent has yet to ask
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)
