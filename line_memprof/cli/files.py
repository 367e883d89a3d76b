"""Reading profiles and writing reports, for the subcommands that do."""

from __future__ import annotations

import gc
import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from line_memprof.api.results import load_stats
from line_memprof.atomic import write_atomically
from line_memprof.data import records
from line_memprof.data.profile import ProfileData
from line_memprof.errors import MemprofError


def profiles_at(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    if not (os.access(path, os.R_OK) and (found := records.profiles_in(path))):
        raise MemprofError(f"{path} is a folder with no profile that can be read. Give a file saved by `memprof`.")
    return found


def read_profile(path: str) -> ProfileData:
    gc.disable()  # profiles have no cycles, and looking for some would double the time to load many
    try:
        return load_stats(path)
    except OSError as error:
        raise MemprofError(f"Cannot read {path}: {error.strerror}. Give a file saved by `memprof`.") from None


@contextmanager
def report_stream(path: str | None, inputs: list[str], *, utf8: bool) -> Iterator[IO[str]]:
    try:
        if path is None:
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end quietly in `| head`
            if utf8 and isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8")
            yield sys.stdout
            sys.stdout.flush()
            return
        if os.path.exists(path) and any(os.path.samefile(path, one) for one in inputs):
            raise MemprofError(f"{path} is a profile that is being read. Give -o another name.")
        yield (buffer := io.StringIO())
        write_atomically(path, buffer.getvalue().encode(errors="backslashreplace"))
    except OSError as error:
        raise MemprofError(
            f"Cannot write {path or 'the report'}: {error.strerror}. Choose another place with -o."
        ) from None
