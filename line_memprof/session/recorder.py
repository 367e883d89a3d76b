"""The session of a process that LINE_MEMPROF_RECORD turned on. It saves into a shared folder, and says little."""

from __future__ import annotations

import contextlib
import math
import os
import shlex
import sys
import time
from pathlib import Path

from line_memprof.api.results import Profile
from line_memprof.data import records
from line_memprof.errors import say
from line_memprof.session import outputs, ranks
from line_memprof.session.decorator import profile
from line_memprof.session.session import Session
from line_memprof.session.settings import Settings
from line_memprof.sources.live.recording import Effort
from line_memprof.terminal import Terminal
from line_memprof.tracing import _tracer
from line_memprof.tracing.watchlist import Region

# A job that looks for its batch size fails many times on purpose, so saves at errors get only this much of its time.
_FREE_SECONDS, _SHARE_OF_TIME = 5, 0.02
_SECONDS_TO_RECOVER = 60
_FIRST_WAIT, _LONGEST_WAIT = 1.0, 600.0


def start(folder: str) -> None:
    """It runs inside the program's `import torch`, so nothing may be raised."""
    try:
        if Session.current is None:
            Recorder(folder)
    except Exception as error:
        say(f"This process is not recorded: {error!r}")


class Recorder(Session):
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._names: dict[int, str] = {}  # by process, since a fork has its own
        self._began, self._seconds_at_errors = time.monotonic(), 0.0
        self._latest_error = -math.inf
        self._has_complained = False
        super().__init__(Settings(os.path.join(folder, records.JOB), [Region()]), profile, is_child=True)
        _tracer.listen_for_failures(self.profiler.watchlist.tracer, self._save_at_error)

    def _reach_children(self) -> None:
        """They have the variable too."""

    def _start_threads(self) -> None:
        """Ray and Kubernetes end healthy workers with SIGKILL too, so a recent save has to be there already."""
        super()._start_threads()
        self._interim.start_slowing(_FIRST_WAIT, _LONGEST_WAIT)

    @property
    def output(self) -> str:
        """It is chosen late, since a worker is often told its rank only after it has started."""
        if os.getpid() not in self._names:
            rank = ranks.launcher_rank() or ranks.lightning_rank(is_child=True)
            parts = os.uname().nodename, _ray_actor(), rank and f"rank{rank}"
            self._names[os.getpid()] = records.name_for(*parts, run_id=self.settings.run_id)
        return os.path.join(self._folder, self._names[os.getpid()])

    def _save_at_error(self, _: None) -> None:
        """Whoever catches the error may kill this process next."""
        began, course = time.monotonic(), self.profiler.course
        self._latest_error = began
        course.first_failure = course.first_failure or time.time()
        if self._seconds_at_errors > _FREE_SECONDS + _SHARE_OF_TIME * (began - self._began):
            return
        with contextlib.suppress(OSError):  # so that those who share its card save too. `_save` reports a bad folder
            Path(outputs.request_file(self.settings.output) or os.devnull).touch()
        with self._lock:
            if self._stopped:
                return
            self._save_with_error_as_fatal(Effort(searches_heap=False))
        self._seconds_at_errors += time.monotonic() - began

    def _save_with_error_as_fatal(self, effort: Effort) -> None:
        course = self.profiler.course
        earlier, course.fatal_failure = course.fatal_failure, self.profiler.watchlist.tracer.failure_count()
        try:
            super()._take_and_save(effort)
        finally:
            course.fatal_failure = earlier

    def _take_and_save(self, effort: Effort) -> None:
        """For saves while it runs. Just after an error, it is too early to say that the program has got over it."""
        is_recent = time.monotonic() - self._latest_error < _SECONDS_TO_RECOVER
        if is_recent:
            self._save_with_error_as_fatal(effort)
        else:
            super()._take_and_save(effort)

    def _save(self, stats: Profile) -> None:
        try:
            os.makedirs(self._folder, exist_ok=True)
            super()._save(stats)
            records.keep_within_limits(self._folder, self.output)
        except OSError as error:
            if not self._has_complained:
                say(f"Cannot record into {self._folder}: {error.strerror}. Mend that, or choose another folder.")
            self._has_complained = True

    def _save_somewhere(self, stats: Profile) -> str | None:
        self._save(stats)
        if stats.document["run"]["ending"] == "out_of_memory":
            from line_memprof.reports import summary

            with Terminal(sys.stderr).at_once() as terminal:
                summary.write(stats, terminal)
                if self._saved_to:
                    terminal.line(f"Saved. See the whole job with: memprof view {shlex.quote(self._folder)}")
        return self._saved_to


def _ray_actor() -> str | None:
    """Ray gives a worker a title such as `ray::Trainer.step`, which is there whatever its release."""
    title = Path("/proc/self/cmdline").read_bytes().partition(b"\0")[0].decode(errors="replace")
    return title.removeprefix("ray::").partition(".")[0].strip() if title.startswith("ray::") else None
