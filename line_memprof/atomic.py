"""Writes a file so that a reader, or a crash, finds either the old content or the new."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from line_memprof.real_files import make_real


def write_atomically(path: str | os.PathLike[str], content: bytes | Iterable[bytes], mode: int | None = None) -> None:
    """For our own outputs, which are really written in a dry run too. A file that exists keeps its mode."""
    pieces = [content] if isinstance(content, bytes) else content
    if os.path.exists(path) and not os.path.isfile(path):  # /dev/null or a pipe must not be replaced
        Path(path).write_bytes(b"".join(pieces))
        return
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".memprof-{os.urandom(6).hex()}.partial")
    try:
        mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else mode
        with open(
            os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else mode), "wb"
        ) as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)  # `open` applied the umask
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
        make_real([target], may_replace=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        partial.unlink(missing_ok=True)
