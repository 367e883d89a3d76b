"""Keeps what a dry run downloads into the caches of huggingface_hub and torch.hub.

Only what the downloading call itself wrote is kept, so nothing that the program computes gets into a cache. Files are
only added: a cache's pointer to the newest revision must not move to one whose weights were left out.
"""

from __future__ import annotations

import contextlib
import ctypes
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from line_memprof import patches
from line_memprof.dry_run import runtime, scratch
from line_memprof.real_files import make_real

Original = Callable[..., Any]
_Receiver = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)


def install() -> None:
    patches.HUB_FILE_TO_CACHE.wrap(_download_from_hub)
    patches.HUB_SNAPSHOT.wrap(_download_from_hub)
    patches.TORCH_HUB_FILE.wrap(_download_file_for_torch)
    patches.TORCH_HUB_REPOSITORY.wrap(_download_repository_for_torch)


def _keep(paths: list[Path], cache: str | Path) -> None:
    folder = os.path.realpath(os.path.expanduser(cache))
    try:
        make_real([path for path in paths if path.is_relative_to(folder)], may_replace=False)
    except OSError as error:  # the run itself still has them
        scratch.say_once(f"downloads could not be kept in {folder}: {error.strerror}.")


@contextlib.contextmanager
def _files_written() -> Iterator[list[Path]]:
    """The list is filled, as the block ends, with those that this thread made in it. Blocks may nest."""
    written: list[Path] = []

    def receive(address: int, size: int) -> None:
        written.extend(Path(os.fsdecode(path)) for path in ctypes.string_at(address, size).split(b"\0")[:-1])

    runtime().line_memprof_begin_noting_writes()
    try:
        yield written
    finally:
        runtime().line_memprof_end_noting_writes(_Receiver(receive))


def _download_from_hub(download: Original, *args: Any, **request: Any) -> Any:
    try:
        with _files_written() as written:
            return download(*args, **request)
    finally:
        if request.get("local_dir") is None:
            _keep(written, request.get("cache_dir") or sys.modules["huggingface_hub.constants"].HF_HUB_CACHE)


def _download_file_for_torch(download: Original, *args: Any, **kwargs: Any) -> None:
    download(*args, **kwargs)
    file = Path(inspect.signature(download).bind(*args, **kwargs).arguments["dst"]).expanduser().resolve()
    # Directly in torch.hub's folder there are only the archives of repositories, which it unpacks and deletes.
    if file.parent != Path(cache := sys.modules["torch.hub"].get_dir()).expanduser().resolve():
        _keep([file], cache)


def _download_repository_for_torch(download: Original, *args: Any, **kwargs: Any) -> Any:
    cache = Path(sys.modules["torch.hub"].get_dir()).expanduser().resolve()
    before = set(cache.glob("*"))
    folder = download(*args, **kwargs)
    if Path(folder).resolve() not in before:
        _keep(list(Path(folder).resolve().rglob("*")), cache)
    return folder
