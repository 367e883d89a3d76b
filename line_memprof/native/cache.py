"""The folder that keeps what has been compiled or checked."""

from __future__ import annotations

import contextlib
import os
import stat
from pathlib import Path

from line_memprof.errors import MemprofError


def temporary_folder() -> Path:
    # Not tempfile.gettempdir, which would keep its answer even if the program then set TMPDIR.
    return Path(os.environ.get("TMPDIR") or "/tmp").resolve()


def is_private(folder: Path) -> bool:
    """Anyone can make a folder of one of our names."""
    status = folder.lstat()
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077


def cache_folder() -> Path:
    """Where the home is read-only or missing, as on many clusters, it is a private one among the temporary files."""
    if chosen := os.environ.get("LINE_MEMPROF_CACHE"):
        return Path(chosen).expanduser().absolute()
    usual = Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache"), "line_memprof")
    nearest = next((folder for folder in (usual, *usual.parents) if os.path.exists(folder)), usual)
    if usual.is_absolute() and os.access(nearest, os.W_OK | os.X_OK):
        return usual
    spare = temporary_folder() / f"line_memprof-cache-{os.geteuid()}"
    with contextlib.suppress(OSError):
        spare.mkdir(mode=0o700, exist_ok=True)
        if is_private(spare):
            return spare
    raise MemprofError(f"Neither {usual} nor {spare} can be used. Set LINE_MEMPROF_CACHE to a folder of your own.")
