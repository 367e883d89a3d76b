"""One dry run of the user's job, in a process of its own, that changes nothing outside a scratch folder."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from line_memprof import origins
from line_memprof.api.results import load_stats
from line_memprof.data.secrets import Hider
from line_memprof.dry_run import OTHER_VALUES_VARIABLE, cards, engines, launch, mishaps, scratch
from line_memprof.native import cache
from line_memprof.planning.outcome import Outcome

NO_LIMIT = 4 * 2**40  # expandable segments reserve more than the card's size for each stream, in the host's addresses
_LOG_LINES, _LOG_BYTES = 15, 2**16


@dataclass(frozen=True)
class Job:
    program: tuple[str, ...]
    card: cards.Card
    steps: int | None  # None for the whole job
    machine: tuple[str, ...] = ()  # options such as --world-size
    edits: Mapping[str, bytes] = field(default_factory=dict)  # what it sees in place of these files, by real path
    variables: Mapping[str, str] = field(default_factory=dict)

    def with_variables(self, variables: Mapping[str, str]) -> Job:
        return dataclasses.replace(self, variables={**self.variables, **variables})

    def with_other_values(self) -> Job:
        """See analysis/values.py."""
        return self.with_variables({OTHER_VALUES_VARIABLE: "1"})


@dataclass(frozen=True)
class Trial:
    job: Job
    is_limited: bool  # to the card's memory
    folder: Path

    @property
    def capacity(self) -> int:
        return self.job.card.capacity if self.is_limited else NO_LIMIT

    @property
    def options(self) -> list[str]:
        """Those of `memprof`."""
        job = self.job
        options = ["--dry-run", "--gpu", cards.option_name(job.card), "--gpu-memory", str(self.capacity), *job.machine]
        options += ["--steps", str(job.steps)] * bool(job.steps)
        return [*options, "-q", "-o", str(self.folder / "trial.memprof"), "--trial", str(self.folder)]

    @property
    def variables(self) -> dict[str, str]:
        return {**self.job.variables, engines.TRUE_CAPACITY_VARIABLE: str(self.job.card.capacity)}

    def open_log(self) -> IO[bytes]:
        return open(self.folder / "log", "ab")

    def write_edits(self, root: Path) -> None:
        for path, content in self.job.edits.items():
            stand_in = root / path.lstrip(os.sep)
            stand_in.parent.mkdir(parents=True, exist_ok=True)
            stand_in.write_bytes(content)

    def start(self, module: str = "line_memprof", stdin: Any = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
        """In a session of its own, so that all that it starts can be ended together."""
        self.write_edits(self.folder / launch.EDITED)
        command = [sys.executable, "-m", module, *self.options, *self.job.program]
        with self.open_log() as log:
            environment = {**os.environ, **self.variables}
            return subprocess.Popen(
                command, env=environment, stdin=stdin, stdout=log, stderr=log, start_new_session=True
            )

    def outcome(self, status: int) -> Outcome:
        with open(self.folder / "log", "rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
            lines = log.read().decode(errors="replace").splitlines()
        profiles = [load_stats(path) for path in sorted(self.folder.glob("*.memprof"))]
        hider = Hider(self.job.program)  # a traceback quotes source, and many programs print their settings
        log_end = hider.in_text("\n".join(hider.in_source([line])[0] for line in lines[-_LOG_LINES:]))
        found = mishaps.read(self.folder, hider)
        return Outcome(
            profiles, status, found, log_end, self.job.card, self.is_limited, self.job.steps, self._configs()
        )

    def _configs(self) -> tuple[str, ...]:
        """`note_if_config` in csrc/dry_run/guard/changes.cpp lists them. Those that the job wrote are left out."""
        listing = self.folder / "configs"
        paths = dict.fromkeys(os.fsdecode(listing.read_bytes()).split("\0")[:-1] if listing.exists() else ())
        ours = str(cache.temporary_folder() / "line_memprof-")
        return tuple(path for path in paths if not (origins.is_library(path) or path.startswith(ours)))


@contextlib.contextmanager
def new_folder(parent: Path | None = None) -> Iterator[Path]:
    # By the name, the trial's janitor knows whom it serves, and ends the trial if this process is killed.
    prefix = f"{scratch.TRIAL_PREFIX}{scratch.identity_of(os.getpid())}-"
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as name:
        yield Path(name).resolve()


def kill(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def run(job: Job, *, is_limited: bool) -> Outcome:
    """For a single one. runner.py is quicker for several."""
    with new_folder() as folder:
        trial = Trial(job, is_limited, folder)
        process = trial.start()
        try:
            return trial.outcome(process.wait())
        finally:
            kill(process)
