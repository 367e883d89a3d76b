"""The scratch folder of one dry run, where csrc/dry_run/guard holds back the program's changes to files.

A run ends when the process that it belongs to has ended, and so has every other process with its pretend GPU.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

from line_memprof import real_files
from line_memprof.errors import say
from line_memprof.native.cache import temporary_folder

SHADOW = "files"  # the tree of held-back files, which repeats their absolute paths
WRITTEN = "written"  # in a trial's folder: that tree, once the trial has ended
TRIAL_PREFIX = "line_memprof-trial-"


def all_runs() -> Path:
    return temporary_folder() / f"line_memprof-runs-{os.geteuid()}"


def identity_of(process: int) -> str | None:
    """A name that no other process has had on this machine, or None if the process has ended."""
    try:
        fields = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    state, started = fields[0], int(fields[19])
    return None if state == b"Z" else f"{os.uname().nodename}-{started}-{process}"


def is_alive(identity: str) -> bool:
    return identity_of(int(identity.rpartition("-")[2])) == identity


def current() -> Path:
    """For a process that belongs to a run."""
    assert real_files.scratch_folder is not None
    return Path(real_files.scratch_folder)


def record_of(*key: str) -> Path:
    """A file by which the run's processes tell each other something about this key."""
    return current() / "records" / hashlib.sha256(repr(key).encode()).hexdigest()


def say_once(message: str) -> None:
    """In the whole run."""
    with contextlib.suppress(FileExistsError):
        record_of(message).touch(exist_ok=False)
        say(f"dry run: {message}")


def refused_addresses() -> list[str]:
    """Those that the run's processes were not allowed to reach: see csrc/dry_run/guard/network.cpp."""
    return sorted(map(os.readlink, current().glob("refused/*"))) if real_files.scratch_folder else []
