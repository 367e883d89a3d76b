"""Which file each process of a job saves to."""

from __future__ import annotations

import contextlib
import os
import re

from line_memprof.errors import MemprofError

_TAGS = r"(\.(rank|pid|requeue|restart)\d+)+"


def tagged(output: str, tag: str | None) -> str:
    if tag is None or (os.path.exists(output) and not os.path.isfile(output)):
        return output
    stem, suffix = os.path.splitext(output)
    return f"{stem}.{tag}{suffix}"


def untagged(path: str) -> str:
    """The job's `output`, from the file of one of its processes."""
    return re.sub(rf"{_TAGS}(?=(\.[^./]*)?$)", "", path, count=1)


def request_file(output: str) -> str | None:
    """Touching it asks every process of the job for a save. None for an output such as /dev/null."""
    return None if os.path.exists(output) and not os.path.isfile(output) else f"{untagged(output)}.request"


def siblings(output: str) -> list[str]:
    """The ranks' and children's files beside `output`, whichever run saved them."""
    stem, suffix = os.path.splitext(os.path.basename(output))
    pattern = re.compile(f"{re.escape(stem)}{_TAGS}{re.escape(suffix)}")
    try:
        names = os.listdir(os.path.dirname(output))
    except OSError:
        return []
    return [os.path.join(os.path.dirname(output), name) for name in names if pattern.fullmatch(name)]


def saver_of(path: str) -> tuple[str, int] | None:
    """The run and the process that saved a profile. They come first in the file, so little of it is read."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                if found := re.search(rb'"run":\{"id":"(\w+)","pid":(\d+)', file.read(256)):
                    return found[1].decode(), int(found[2])
    return None


def check_writable(path: str, option: str = "-o") -> None:
    if os.path.isdir(path):
        raise MemprofError(f"Cannot write {path}: it is a folder. Give {option} a file name.")
    if os.path.exists(path) and not os.path.isfile(path):
        return
    trial = os.path.join(os.path.dirname(os.path.realpath(path)), f".memprof-{os.getpid()}.trial")
    try:
        with contextlib.suppress(FileNotFoundError):
            os.close(os.open(path, os.O_WRONLY))
        os.close(os.open(trial, os.O_WRONLY | os.O_CREAT))
        os.unlink(trial)
    except OSError as error:
        raise MemprofError(f"Cannot write {path}: {error.strerror}. Choose another place with {option}.") from None
