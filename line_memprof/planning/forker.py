"""Starts the fork server beside a job's first trial, and has it fork the later ones: see cli/fork_server.py."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
import socket
import sys
import time
from pathlib import Path

from line_memprof.dry_run import CARD_VARIABLE, forks, guard, launch, preloading, scratch
from line_memprof.planning import trial
from line_memprof.planning.trial import Job, Trial
from line_memprof.real_files import SCRATCH_VARIABLE, socket_address

_SECONDS_FOR_JANITOR, _POLL_SECONDS = 2, 0.01


class Forker:
    def __init__(self, job: Job, home: Path, first: Path) -> None:
        """`first` is the folder of the first trial. Those of the later ones have to be inside `home`."""
        self.listing = first / "imports"
        self.listing.touch()
        self._home, self._written, self.machine = home, first / scratch.WRITTEN, job.machine
        server = Trial(dataclasses.replace(job, program=(str(self.listing),), edits={}), False, home)
        with socket.socket(socket.AF_UNIX) as listener, socket_address(home, forks.SOCKET) as address:
            listener.bind(address)
            listener.listen()
            self._process = server.start("line_memprof.cli.fork_server", listener)
        self._run = scratch.all_runs() / str(scratch.identity_of(self._process.pid))

    def wait_until_ready(self) -> bool:
        """For when the first trial has ended. False if the libraries could not be loaded ahead."""
        with open(self.listing, "a") as listing:
            listing.write(preloading.END_OF_LIST)
        deadline = time.monotonic() + _SECONDS_FOR_JANITOR
        while not self._written.exists() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        with contextlib.suppress(OSError):  # the server has ended
            return forks.wait(forks.connect(self._home)) == 0
        return False

    def start(self, one: Trial) -> socket.socket:
        run = one.folder / "run"
        count = int(guard.variables_of(self._run)[CARD_VARIABLE].split()[0])
        variables = launch.variables_of_trial(one.folder) | {
            CARD_VARIABLE: one.job.card.with_capacity(one.capacity).to_environment(count),
            SCRATCH_VARIABLE: str(run),
        }
        guard.begin_forked(self._run, run, variables, self._home / forks.SOCKET)
        self._copy_prepared_data(run / scratch.SHADOW)
        one.write_edits(run / scratch.SHADOW)
        variables |= {**one.variables, forks.SERVER_VARIABLE: f"{self._home}{os.pathsep}{sys.prefix}"}
        request = forks.Request([*one.options, *one.job.program], variables, os.getcwd())
        with one.open_log() as log, open(os.devnull, "rb") as nothing:
            return forks.start(self._home, request, (nothing.fileno(), log.fileno(), log.fileno()))

    def _copy_prepared_data(self, shadow: Path) -> None:
        """`datasets` names what it caches by a hash of how it was made, so a trial reuses only what is still right."""
        note = self._home / preloading.DATA_CACHE
        cache = note.read_text().lstrip(os.sep) if note.exists() else None
        if cache and (self._written / cache).is_dir():
            shutil.copytree(self._written / cache, shadow / cache, True, copy_function=_share, dirs_exist_ok=True)

    def stop(self) -> None:
        trial.kill(self._process)
        self._process.wait()


def _share(source: str, target: str) -> None:
    """Tables are large, and are never changed in place."""
    (os.link if source.endswith(".arrow") else shutil.copy2)(source, target)
