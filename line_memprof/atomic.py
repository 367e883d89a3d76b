"""Writes a file so that a reader, or a crash, finds either the old content or the new."""

from __future__ import annotations

import os
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], content: bytes | list[bytes]) -> None:
    pieces = [content] if isinstance(content, bytes) else content
    if os.path.exists(path) and not os.path.isfile(path):  # /dev/null or a pipe must not be replaced
        Path(path).write_bytes(b"".join(pieces))
        return
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".memprof-{os.urandom(6).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        partial.unlink(missing_ok=True)
