"""Writes a file so that a reader, or a crash, finds either the old content or the new."""

from __future__ import annotations

import os
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    if os.path.exists(path) and not os.path.isfile(path):  # /dev/null or a pipe must not be replaced
        Path(path).write_bytes(content)
        return
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".memprof-{os.urandom(6).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        partial.unlink(missing_ok=True)
