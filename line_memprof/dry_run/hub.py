"""Loads a model hub's weights without downloading them. Nothing more is imported until the program uses a hub."""

from __future__ import annotations

import os
from types import ModuleType

from line_memprof.dry_run import SCRATCH_VARIABLE
from line_memprof.import_hook import when_imported

DOWNLOAD_VARIABLE = "LINE_MEMPROF_DOWNLOAD_WEIGHTS"


def install() -> None:
    when_imported("huggingface_hub.file_download", _stop_downloads)
    when_imported("safetensors.torch", _load_operators)


def _is_wanted() -> bool:
    import ctypes

    # If the program dropped LD_PRELOAD for this child, nothing would keep hollow files from the real folders.
    is_guarded = hasattr(ctypes.CDLL(None), "line_memprof_settle_files")
    is_declined = os.environ.get(DOWNLOAD_VARIABLE, "") not in ("", "0")
    return is_guarded and os.path.isdir(os.environ.get(SCRATCH_VARIABLE, "")) and not is_declined


def _stop_downloads(module: ModuleType) -> None:
    if _is_wanted():
        from pathlib import Path

        from line_memprof.dry_run import downloads

        downloads.wrap(Path(os.environ[SCRATCH_VARIABLE]), module)


def _load_operators(module: ModuleType) -> None:
    """They are otherwise loaded when CUDA starts, and a program may convert its weights on the CPU before that."""
    if _is_wanted() and (library := os.environ.get("LINE_MEMPROF_SMALL_OPS")):
        import ctypes

        ctypes.CDLL(library)
