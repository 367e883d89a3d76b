"""Notes which libraries a job's first trial imports, and imports them ahead for the trials that are forked."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from line_memprof import origins, patches
from line_memprof.dry_run import CARD_VARIABLE
from line_memprof.dry_run.cards import Card

LIST_VARIABLE = "LINE_MEMPROF_DRY_RUN_IMPORTS"  # the file to which each process of the first trial adds its imports
DATA_CACHE = "data-cache"  # in the server's folder: a note of where `datasets` keeps what it prepares
END_OF_LIST = "null\n"
_POLL_SECONDS = 0.02


def note_imports() -> None:
    """A library may read a variable as it loads, so those that the program has set by then are noted too."""
    path, seen, environment = os.environ[LIST_VARIABLE], set(), dict(os.environ)

    def read(get_data: Callable[..., bytes], loader: Any, file: Any) -> bytes:
        name = loader.name
        if name not in seen and name in sys.modules and _is_librarys(loader.path):
            seen.add(name)
            if not _is_inside_an_import():
                changed = _changes_since(environment)
                environment.update(changed)
                with open(path, "a") as listing:
                    listing.write(json.dumps([name, changed]) + "\n")
        return get_data(loader, file)

    patches.READ_BYTECODE.wrap(read)


def _is_librarys(path: str) -> bool:
    return origins.is_installed(path) and not origins.is_ours(os.path.realpath(path))


def _is_inside_an_import() -> bool:
    return any(
        frame.f_code.co_name == "<module>"
        and frame.f_globals.get("__name__") != "__main__"
        and _is_librarys(frame.f_code.co_filename)
        for frame, _ in traceback.walk_stack(sys._getframe())
    )


def _changes_since(earlier: dict[str, str]) -> dict[str, str]:
    changed = os.environ.items() - earlier.items()
    return {name: value for name, value in changed if not name.startswith("LINE_MEMPROF")}


def preload(listing: Path, home: Path) -> dict[str, str]:
    """Follows the list as it grows. Gives the variables that the libraries themselves have set."""
    set_by_libraries: dict[str, str] = {}
    with _answering_without_cuda():
        for name, variables in _entries(listing):
            os.environ.update(variables)
            before = dict(os.environ)
            with contextlib.suppress(Exception):  # the program may only have been trying whether it loads
                importlib.import_module(name)
            set_by_libraries |= _changes_since(before)
    if cache := getattr(sys.modules.get("datasets.config"), "HF_DATASETS_CACHE", None):
        (home / DATA_CACHE).write_text(os.path.realpath(cache))
    return set_by_libraries


def _entries(listing: Path) -> Iterator[tuple[str, dict[str, str]]]:
    with open(listing) as file:
        line = ""
        while (line := line + file.readline()) != END_OF_LIST:
            if line.endswith("\n"):
                yield json.loads(line)
                line = ""
            else:
                time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def _answering_without_cuda() -> Iterator[None]:
    """A forked process cannot use CUDA if its parent has. But libraries ask about the cards as they load."""
    description, is_loading = os.environ[CARD_VARIABLE], True

    def answering(answer: object) -> Callable[..., Any]:
        return lambda original, *args, **kwargs: answer if is_loading else original(*args, **kwargs)

    patches.COUNT_OF_CARDS.wrap(answering(int(description.split()[0])))
    patches.CAPABILITY.wrap(answering(Card.from_environment(description).capability))
    yield
    is_loading = False


def is_fit_to_fork() -> bool:
    """Not if a library has started CUDA or a thread, or has loaded a file of the user's, which a trial may edit."""
    has_started_cuda = "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized()
    specs = (getattr(module, "__dict__", {}).get("__spec__") for module in list(sys.modules.values()))
    files = (spec.origin for spec in specs if isinstance(spec, ModuleSpec) and spec.origin)
    has_users_file = any(file.startswith(os.getcwd() + os.sep) and origins.is_users(file) for file in files)
    return not (has_started_cuda or has_users_file or threading.active_count() > 1)
