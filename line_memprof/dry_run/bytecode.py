"""Keeps the bytecode of installed libraries in our own cache, since a dry run cannot write it beside their source.

uv installs none, and compiling torch and transformers anew would add many seconds to every run.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from typing import Any

from line_memprof import origins, patches

CACHE_VARIABLE = "LINE_MEMPROF_DRY_RUN_BYTECODE"


def install() -> None:
    cache = os.environ[CACHE_VARIABLE]

    def is_librarys_bytecode(path: Any) -> bool:
        return isinstance(path, str) and path.endswith(".pyc") and origins.is_library(path)

    def read(get_data: Callable[..., bytes], loader: object, path: Any) -> bytes:
        if is_librarys_bytecode(path):
            with contextlib.suppress(OSError):
                return get_data(loader, cache + path)  # Python checks it against the source
        return get_data(loader, path)

    def write(set_data: Callable[..., None], loader: object, path: Any, *args: Any, **kwargs: Any) -> None:
        # The program's own gets none: a trial's edited source can have the same size and time as another's.
        if is_librarys_bytecode(path):
            set_data(loader, cache + path, *args, **kwargs)

    patches.READ_BYTECODE.wrap(read)
    patches.WRITE_BYTECODE.wrap(write)
