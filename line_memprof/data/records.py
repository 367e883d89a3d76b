"""The folder that LINE_MEMPROF_RECORD names: what its files are called, and how many of them are kept."""

from __future__ import annotations

import contextlib
import os
import re

MOST_BYTES, MOST_FILES = 10**9, 5000
JOB = "job.memprof"  # it is never saved. `watch` asks for saves through the request file that is named after it
_NAME = re.compile(r"(.+\.pid\d+)\.[0-9a-f]{8}\.memprof")


def name_for(*parts: str | None, run_id: str) -> str:
    """Containers can share a host's name and a process's number, so the name ends with a random part too."""
    words = (re.sub(r"[^\w-]+", "-", part, flags=re.ASCII).strip("-")[:64] for part in parts if part)
    return ".".join([*(word or "unnamed" for word in words), f"pid{os.getpid()}", run_id[:8], "memprof"])


def process_named_by(path: str) -> str | None:
    """None unless it is a recorder's file."""
    found = _NAME.fullmatch(os.path.basename(path))
    return found[1] if found else None


def profiles_in(folder: str) -> list[str]:
    return sorted(entry.path for entry in os.scandir(folder) if entry.name.endswith(".memprof") and entry.is_file())


def keep_within_limits(folder: str, newest: str) -> None:
    """The oldest go first, and those that show a failure last. Files that no recorder saved are left alone."""
    statuses = {}
    for path in filter(process_named_by, profiles_in(folder)):
        with contextlib.suppress(FileNotFoundError):  # another process is doing the same
            statuses[path] = os.stat(path)
    total, count = sum(status.st_size for status in statuses.values()), len(statuses)
    if total <= MOST_BYTES and count <= MOST_FILES:
        return
    for path in sorted(statuses.keys() - {newest}, key=lambda path: (_shows_failure(path), statuses[path].st_mtime)):
        if total <= MOST_BYTES and count <= MOST_FILES:
            break
        with contextlib.suppress(FileNotFoundError, PermissionError):  # it may be another user's
            os.unlink(path)
        total, count = total - statuses[path].st_size, count - 1


def _shows_failure(path: str) -> bool:
    """That key comes early in the file."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return b'"first_failure"' in file.read(256)
    return False
