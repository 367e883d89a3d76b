"""Runs the trials of one `fit` or `advise`, from any thread.

The first is a new process, as the job itself would be. The others are forked from one that has imported the same
libraries, provided that a forked repeat of the first gives the same figures.
"""

from __future__ import annotations

import contextlib
import functools
import os
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import psutil

from line_memprof.analysis import values
from line_memprof.analysis.verdict import add_doubts
from line_memprof.dry_run import forks, preloading
from line_memprof.planning import trial
from line_memprof.planning.forker import Forker
from line_memprof.planning.outcome import Outcome
from line_memprof.planning.trial import Job, Trial

_MOST_AT_ONCE = 8
_SAME = 0.001
_Result = TypeVar("_Result", Outcome, Outcome | None)


class Interrupted(BaseException):
    """Raised in place of an outcome, once the runner has been stopped."""


class Runner:
    def __init__(self, *, expects_several: bool = True) -> None:
        self.at_once = 1
        self._expects_several, self._is_stopped = expects_several, False
        self._cleanup = contextlib.ExitStack()
        self._home = self._cleanup.enter_context(trial.new_folder())
        self._forker: Forker | None = None
        self._forks_agree: Future[bool] | None = None
        self._first: tuple[Job, bool, Outcome] | None = None
        self._is_ready: bool | None = None
        self._lock = threading.Lock()
        self._turns = threading.Condition()
        self._running, self._takes_turns = 0, False
        self._enders: set[Callable[[], None]] = set()

    def run(self, job: Job, *, is_limited: bool) -> Outcome:
        if self._is_stopped:
            raise Interrupted
        if self._forker is None:
            return self._run_first(job, is_limited)
        if self._first and self._first[:2] == (job, is_limited):
            return self._first[2]
        if job.machine == self._forker.machine and (forks_agree := self._check_forks()):
            outcome = self._without_clash(lambda: self._run_forked(job, is_limited))
            if outcome and forks_agree.result():
                return outcome
        return self._without_clash(lambda: self._run_in_new_folder(job, is_limited))

    def check_values(self, job: Job, outcome: Outcome) -> None:
        """Adds to the outcome's profiles any doubt that uncomputed values raise."""
        if outcome.digest.reads and not outcome.ran_out and not outcome.is_lower_bound:
            doubts = values.compare(outcome.digest, self.run(job.with_other_values(), is_limited=False).digest)
            for profile in outcome.profiles:
                add_doubts(profile.document, doubts)

    def stop(self) -> None:
        """It may be called from a signal's handler."""
        self._is_stopped = True
        for end in list(self._enders):
            end()

    def close(self) -> None:
        self.stop()
        self._cleanup.close()

    def _run_first(self, job: Job, is_limited: bool) -> Outcome:
        folder = self._cleanup.enter_context(trial.new_folder())
        if not self._expects_several:
            return self._run_anew(Trial(job, is_limited, folder))
        self._forker = Forker(job, self._home, folder)
        self._cleanup.callback(self._forker.stop)
        noting = job.with_variables({preloading.LIST_VARIABLE: str(self._forker.listing)})
        first = self._run_anew(Trial(noting, is_limited, folder))
        self._first = job, is_limited, first
        self.at_once = _room_for_trials(first)
        if first.engine:  # it starts processes of its own, so forking would save little
            self._is_ready = False
            self._forker.stop()
        return first

    def _check_forks(self) -> Future[bool] | None:
        """Gives None if trials cannot be forked. The repeat runs beside the second trial."""
        assert self._forker
        with self._lock, self._ending_by(self._forker.stop):
            if self._is_ready is None:
                self._is_ready = self._forker.wait_until_ready()
                if self._is_ready:
                    self._forks_agree = self._cleanup.enter_context(ThreadPoolExecutor(1)).submit(self._repeat_first)
        has_differed = self._forks_agree and self._forks_agree.done() and not self._forks_agree.result()
        return None if has_differed else self._forks_agree

    def _repeat_first(self) -> bool:
        assert self._first
        job, is_limited, first = self._first
        repeat = self._without_clash(lambda: self._run_forked(job, is_limited))
        if repeat is None or (first.status, first.is_complete) != (repeat.status, repeat.is_complete):
            return False
        return abs(first.peak - repeat.peak) <= _SAME * first.peak

    def _without_clash(self, run: Callable[[], _Result]) -> _Result:
        """Once two trials have wanted the same port, they all take turns."""
        with self._turns:
            self._turns.wait_for(lambda: not (self._takes_turns and self._running))
            self._running, is_alone = self._running + 1, self._takes_turns
        try:
            outcome = run()
        finally:
            with self._turns:
                self._running -= 1
                self._turns.notify_all()
        if is_alone or not (outcome and outcome.status and outcome.mishaps.found_address_in_use):
            return outcome
        self._takes_turns = True
        return self._without_clash(run)

    def _run_in_new_folder(self, job: Job, is_limited: bool) -> Outcome:
        with trial.new_folder() as folder:
            return self._run_anew(Trial(job, is_limited, folder))

    def _run_anew(self, one: Trial) -> Outcome:
        process = one.start()
        with self._ending_by(functools.partial(trial.kill, process)):
            status = process.wait()
        trial.kill(process)  # whatever the job has left running
        return one.outcome(status)

    def _run_forked(self, job: Job, is_limited: bool) -> Outcome | None:
        """None if the server has ended."""
        assert self._forker
        with trial.new_folder(self._home) as folder:
            one = Trial(job, is_limited, folder)
            try:
                connection = self._forker.start(one)
            except (ConnectionError, FileNotFoundError):
                return None
            with self._ending_by(functools.partial(_hang_up, connection)):
                status = forks.wait(connection)
            return None if status is None else one.outcome(status)

    @contextlib.contextmanager
    def _ending_by(self, end: Callable[[], None]) -> Iterator[None]:
        self._enders.add(end)
        if self._is_stopped:
            end()
        try:
            yield
        finally:
            self._enders.discard(end)
        if self._is_stopped:
            raise Interrupted


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):  # it has just ended
        connection.shutdown(socket.SHUT_RDWR)


def _room_for_trials(first: Outcome) -> int:
    """How many can run at one time, for the machine's cores and memory."""
    resident = sum(profile.document["host"].get("peak_rss") or 0 for profile in first.profiles)
    busy = sum(any(one["peak"] for one in profile.document["devices"].values()) for profile in first.profiles)
    by_cores = len(os.sched_getaffinity(0)) // max(busy, 1)  # a launcher, or an engine's front end, mostly waits
    return max(min(by_cores, psutil.virtual_memory().available // max(resident, 1) - 1, _MOST_AT_ONCE), 1)
