"""Which file each process of a job saves to."""

from __future__ import annotations

import contextlib
import os
import re

from line_memprof.errors import MemprofError

# A launcher's rank variable, and the one that says whether it started several processes.
_LAUNCHERS = (("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"))


def launcher_rank() -> str | None:
    ranks = [os.environ.get("RANK")] + [
        os.environ.get(rank) for rank, size in _LAUNCHERS if os.environ.get(size, "1") != "1"
    ]
    return next((rank for rank in ranks if rank and rank.isdecimal()), None)


def tagged(output: str, tag: str | None) -> str:
    if tag is None or (os.path.exists(output) and not os.path.isfile(output)):
        return output
    stem, suffix = os.path.splitext(output)
    return f"{stem}.{tag}{suffix}"


def siblings(output: str) -> dict[str, tuple[int, int]]:
    """The ranks' and children's files beside `output`, each with a stamp that changes when it is saved."""
    stem, suffix = os.path.splitext(os.path.basename(output))
    pattern = re.compile(rf"{re.escape(stem)}\.(rank|pid)\d+{re.escape(suffix)}")
    found = {}
    with contextlib.suppress(OSError), os.scandir(os.path.dirname(output)) as entries:
        for entry in entries:
            if pattern.fullmatch(entry.name):
                found[entry.path] = entry.inode(), entry.stat().st_mtime_ns
    return found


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
