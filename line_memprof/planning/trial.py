"""One dry run of the user's job, in a process of its own, that changes nothing outside a scratch folder."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from line_memprof.api.results import Profile, load_stats
from line_memprof.data.schema import Device, OutOfMemory
from line_memprof.data.secrets import Hider
from line_memprof.dry_run import cards, launch, mishaps, scratch
from line_memprof.dry_run.mishaps import Mishaps
from line_memprof.errors import MemprofError
from line_memprof.sources.live.caveats import refusal_notice
from line_memprof.terminal import Terminal

NO_LIMIT = 4 * 2**40  # expandable segments reserve more than the card's size for each stream, in the host's addresses
_LOG_LINES, _LOG_BYTES = 15, 2**16

_running: set[int] = set()
_stopping = threading.Event()


@dataclass(frozen=True)
class Job:
    program: tuple[str, ...]
    card: cards.Card
    steps: int
    machine: tuple[str, ...] = ()  # options such as --world-size
    edits: Mapping[str, bytes] = field(default_factory=dict)  # what it sees in place of these files, by real path
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    profiles: list[Profile]  # one for each process that used a GPU
    status: int
    mishaps: Mishaps = field(default_factory=Mishaps)
    log: str = ""  # the end of what it printed. It is only ever shown

    @property
    def failure(self) -> OutOfMemory | None:
        """Also one that the program caught: a job that skips the batches which are too large does not fit."""
        errors = [error for profile in self.profiles for error in profile.document["ooms"]]
        return max(errors, key=lambda error: bool(error["fatal"]), default=None)

    @property
    def ran_out(self) -> bool:
        endings = {profile.document["run"]["ending"] for profile in self.profiles}
        return self.failure is not None or "out_of_memory" in endings or (self.status != 0 and self.mishaps.lacked_room)

    @property
    def error(self) -> str | None:
        """Why it says nothing about memory."""
        if self.ran_out:
            return None
        if self.status:
            return self.mishaps.error_text or f"it ended with status {self.status}"
        return None if self._devices else self.mishaps.error_text or "it used no GPU memory that can be measured"

    @property
    def is_complete(self) -> bool:
        return not (self.ran_out or self.error)

    @property
    def _devices(self) -> list[tuple[Profile, Device]]:
        pairs = ((profile, device) for profile in self.profiles for device in profile.document["devices"].values())
        return [pair for pair in pairs if pair[1]["peak"] is not None]

    @property
    def profile(self) -> Profile:
        """Of the process with the highest peak."""
        return max(self._devices, key=lambda pair: pair[1]["peak"] or 0)[0]

    @property
    def device(self) -> Device:
        return max((device for _, device in self._devices), key=lambda device: device["peak"] or 0)

    @property
    def peak(self) -> int:
        return max((device["peak"] or 0 for _, device in self._devices), default=0)

    @property
    def peak_reserved(self) -> int:
        return max((device["peak_reserved"] or 0 for _, device in self._devices), default=0)

    @property
    def outside(self) -> int:
        """All that a card holds beside one process's allocator, which includes the job's other processes."""
        footprints = [device["footprint"] for _, device in self._devices if "footprint" in device]
        return max((footprint["outside"] + (footprint.get("others") or 0) for footprint in footprints), default=0)

    def room_on(self, card: cards.Card) -> int:
        """What torch's allocator may take of that card. The program may have limited itself to a share of it."""
        footprints = [device["footprint"] for _, device in self._devices if "footprint" in device]
        share = min(
            (footprint["limit"] / footprint["capacity"] for footprint in footprints if "limit" in footprint), default=1
        )
        return min(card.capacity - min(self.outside, card.capacity // 2), int(share * card.capacity))

    @property
    def is_lower_bound(self) -> bool:
        return any(profile.document.get("lower_bound") for profile in self.profiles)

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(warning for profile in self.profiles for warning in profile.warnings))

    def require_complete(self) -> Outcome:
        """For a run with no limit on memory."""
        if self.ran_out:
            raise MemprofError("The job ran out of memory even on a pretend GPU of 4 TiB. Try --world-size.")
        if self.error:
            for line in self.log.splitlines() if self.status else ():
                Terminal(sys.stderr).line("  | ", line)
            refused = {address for profile in self.profiles for address in profile.document["run"].get("refused", ())}
            remedy = refusal_notice(sorted(refused)) if refused else "See why with `memprof --dry-run`."
            raise MemprofError(f"The job failed, and not for lack of memory: {self.error.rstrip('.')}. {remedy}")
        return self


def run(job: Job, *, is_limited: bool) -> Outcome:
    capacity = job.card.capacity if is_limited else NO_LIMIT
    # By the name, the trial's janitor knows whom it serves, and ends the trial if this process is killed.
    prefix = f"{scratch.TRIAL_PREFIX}{scratch.identity_of(os.getpid())}-"
    with tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        for path, content in job.edits.items():
            stand_in = folder / launch.EDITED / path.lstrip(os.sep)
            stand_in.parent.mkdir(parents=True, exist_ok=True)
            stand_in.write_bytes(content)
        options = ["--dry-run", "--gpu", cards.option_name(job.card), "--gpu-memory", str(capacity), *job.machine]
        options += ["--steps", str(job.steps), "-q", "-o", str(folder / "trial.memprof"), "--trial", str(folder)]
        with open(folder / "log", "w+b") as log:
            status = _run_to_end(
                [sys.executable, "-m", "line_memprof", *options, *job.program],
                job.variables,
                log.fileno(),
            )
            log.seek(max(log.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
            lines = log.read().decode(errors="replace").splitlines()
        profiles = [load_stats(path) for path in sorted(folder.glob("*.memprof"))]
        hider = Hider(job.program)  # a traceback quotes source, and many programs print their settings
        log_end = hider.in_text("\n".join(hider.in_source([line])[0] for line in lines[-_LOG_LINES:]))
        return Outcome(profiles, status, mishaps.read(folder, hider), log_end)


def _run_to_end(command: list[str], variables: Mapping[str, str], log: int) -> int:
    """Whatever the job leaves running is ended too."""
    if _stopping.is_set():  # another thread had this run queued
        raise SystemExit(1)
    process = subprocess.Popen(
        command,
        env={**os.environ, **variables},
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )
    _running.add(process.pid)
    try:
        return process.wait()
    finally:
        _running.discard(process.pid)
        _kill(process.pid)


def stop_all() -> None:
    _stopping.set()
    for group in list(_running):
        _kill(group)


def _kill(group: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
