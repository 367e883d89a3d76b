"""The libraries that a wheel carries already compiled, each for one exact build of torch."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import sys
from pathlib import Path

from line_memprof.errors import say
from line_memprof.native import libraries
from line_memprof.native.cache import cache_folder
from line_memprof.native.toolchain import Torch
from line_memprof.real_files import make_real

FOLDER = libraries.PACKAGE / "prebuilt"
INDEX = "index.json"  # from a torch's fingerprint to the path of each of its libraries, below FOLDER
_CHECKING_VARIABLE = "LINE_MEMPROF_IS_CHECKING"
_LONGEST_CHECK = 600  # seconds


@functools.cache
def index() -> dict[str, dict[str, str]]:
    return json.loads((FOLDER / INDEX).read_text()) if FOLDER.exists() else {}


@functools.cache
def folder_for(torch: Torch) -> Path | None:
    """A folder of links to them. None if there are none for this torch, or they have failed their check."""
    if not (paths := index().get(torch.fingerprint) if index() else None):
        return None
    files = {name: FOLDER / path for name, path in paths.items()}
    states = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files.values() if file.exists()]
    links = cache_folder() / f"shipped-{hashlib.sha256(repr((torch, states)).encode()).hexdigest()[:16]}"
    if (links / "checked").exists() or _CHECKING_VARIABLE in os.environ:
        return links

    from filelock import FileLock

    links.mkdir(parents=True, exist_ok=True)
    with FileLock(links / "lock"):
        if (links / "checked").exists():
            return links
        for name, file in files.items():
            (links / name).unlink(missing_ok=True)
            (links / name).symlink_to(file)
        if problem := _check():
            say(f"The prebuilt parts for torch {torch.version} failed their check, and are not used: {problem}")
            return None
        (links / "checked").touch()
        make_real(sorted(links.iterdir()), may_replace=True)
    return links


def _check() -> str | None:
    """It measures one allocation, in another process and on the pretend GPU. So a crash there harms nobody."""
    import subprocess

    unwanted = ("LINE_MEMPROF", "PYTORCH_", "PYTHON", "CUDA_VISIBLE_DEVICES")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    import_path = [str(libraries.PACKAGE.parent), *(path for path in sys.path[1:] if os.path.isabs(path))]
    environment |= {
        _CHECKING_VARIABLE: "1",
        "LINE_MEMPROF_CACHE": str(cache_folder()),
        "PYTHONPATH": os.pathsep.join(import_path),
    }
    command = [sys.executable, "-m", "line_memprof.cli.known_allocation", "--pretend"]
    try:
        result = subprocess.run(
            command, env=environment, cwd=os.sep, stdin=subprocess.DEVNULL, capture_output=True, timeout=_LONGEST_CHECK
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    reason = result.stderr.decode(errors="replace").strip() or f"status {result.returncode}"
    return reason.splitlines()[-1] if result.returncode else None
