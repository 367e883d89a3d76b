"""Makes a file real that was written inside a dry run. Outside one, files are real anyway, and this does nothing.

A dry run's processes cannot write the real files: the kernel sees to that. So they ask dry_run/janitor.py.
"""

from __future__ import annotations

import _socket  # gevent replaces the classes of `socket`
import contextlib
import errno
import json
import os
from collections.abc import Iterable, Iterator

SCRATCH_VARIABLE = "LINE_MEMPROF_DRY_RUN_SCRATCH"
scratch_folder = os.environ.get(SCRATCH_VARIABLE)  # read now, since the program may empty its environment


def make_real(paths: Iterable[str | os.PathLike[str]], *, may_replace: bool) -> None:
    """Each real path becomes what the run sees there. A link stays a link."""
    if scratch_folder is None:
        return
    whole_paths = [os.path.join(os.path.realpath(folder), name) for folder, name in map(os.path.split, paths)]
    if not whole_paths:
        return
    error = int(ask_janitor({"paths": whole_paths, "may_replace": may_replace}) or errno.ECONNRESET)
    if error:
        raise OSError(error, os.strerror(error), whole_paths[0])


def ask_janitor(request: dict[str, object]) -> bytes:
    assert scratch_folder is not None
    with contextlib.closing(_socket.socket(_socket.AF_UNIX)) as janitor, socket_address(scratch_folder) as address:
        janitor.settimeout(None)  # the program may have set a default
        janitor.connect(address)
        janitor.sendall(json.dumps(request).encode() + b"\n")
        return b"".join(iter(lambda: janitor.recv(2**16), b""))


@contextlib.contextmanager
def socket_address(folder: str | os.PathLike[str], name: str = "janitor") -> Iterator[str]:
    """A socket's address has at most 107 bytes, and the folder's own path may be longer."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)
