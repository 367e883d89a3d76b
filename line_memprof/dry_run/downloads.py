"""Answers huggingface_hub's downloads of safetensors weights with hollow files.

huggingface_hub decides as usual whether a file has to be downloaded. If so it is stopped just before, when it has
recorded nothing about the file, and a hollow one is put in its place. Like any file of the run's, only the run sees it.
"""

from __future__ import annotations

import inspect
import sys
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

from filelock import FileLock

from line_memprof import patches
from line_memprof.dry_run import DOWNLOAD_VARIABLE, hollow, scratch
from line_memprof.dry_run.remote_file import NoRangesError, RemoteFile
from line_memprof.errors import MemprofError

_REQUEST = {"repo_id", "repo_type", "filename", "revision", "cache_dir", "endpoint", "headers", "force_download"}
# The arguments that are read, of each private function that is wrapped.
NEEDED_ARGUMENTS = {
    patches.HUB_FILE_TO_CACHE: _REQUEST,
    patches.HUB_FILE_TO_FOLDER: _REQUEST | {"local_dir"},
    patches.HUB_TRANSFER: {"url_to_download", "headers", "expected_size"},
}
_SMALLEST_HOLLOW_FILE = 1 << 20
_LARGEST_FORCED_DOWNLOAD = 1 << 30

_is_stopping = ContextVar("is_stopping", default=False)


class _Stopped(BaseException):
    """It is no Exception, so that nothing on its way takes it for a failure to try again."""

    def __init__(self, remote: RemoteFile) -> None:
        self.remote = remote


def install(module: ModuleType) -> None:
    """`module` is huggingface_hub.file_download."""
    for patch, arguments in NEEDED_ARGUMENTS.items():
        function = getattr(module, patch.attributes, None)
        if not callable(function) or not arguments <= inspect.signature(function).parameters.keys():
            message = f"this huggingface_hub has changed {patch.attributes}, so weights are downloaded in full"
            return scratch.say_once(f"{message}. Upgrade line_memprof, or use an earlier huggingface_hub.")
    patches.HUB_TRANSFER.wrap(_stop_transfer)
    patches.HUB_FILE_TO_CACHE.wrap(_provide)
    patches.HUB_FILE_TO_FOLDER.wrap(_provide)


def _stop_transfer(transfer: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    arguments = inspect.signature(transfer).bind(*args, **kwargs).arguments
    if _is_stopping.get() and (arguments["expected_size"] or 0) >= _SMALLEST_HOLLOW_FILE:
        # For a file in Xet's storage this is the hub's ordinary address, which serves ranges too.
        raise _Stopped(RemoteFile(arguments["url_to_download"], arguments["headers"], arguments["expected_size"]))
    transfer(*args, **kwargs)


def _provide(download: Callable[..., Any], **request: Any) -> Any:
    if request["repo_type"] != "model" or not request["filename"].endswith(".safetensors") or request.get("dry_run"):
        return download(**request)
    # Of a run's ranks one fetches the file, and the others find it.
    with FileLock(scratch.record_of("lock", request["repo_id"], request["filename"])):
        try:
            return _find_on_disk(download, request)
        except _Stopped as stopped:
            remote = stopped.remote
        remote.skip_redirects_of(request["endpoint"] or sys.modules["huggingface_hub.constants"].ENDPOINT)
        place = _place_of(request)
        if not _put_hollow_file(request, remote, place):
            return download(**request)
        _record_of_place(request).touch()
    scratch.say_once(
        f"the weights of {request['repo_id']} were not downloaded, so its large tensors hold zeros. "
        f"Set {DOWNLOAD_VARIABLE}=1 to download them."
    )
    return str(place)


def _find_on_disk(download: Callable[..., Any], request: dict[str, Any]) -> Any:
    """Raises _Stopped if the file would have to be downloaded."""
    is_forced = False
    if "local_dir" in request:
        # huggingface_hub would hash a hollow file in that folder, or copy one from the cache, zeros and all.
        place = _place_of(request)
        if hollow.is_hollow(place) and (_record_of_place(request).exists() or request.get("local_files_only")):
            return str(place)
        is_forced = hollow.is_hollow(place if place.exists() else _place_in_cache(request))
    before = _is_stopping.set(True)
    try:
        # It drops the token from the headers that it is given, and those may be needed again.
        return download(**{**request, "force_download": is_forced, "headers": dict(request["headers"])})
    finally:
        _is_stopping.reset(before)


def _place_of(request: dict[str, Any]) -> Path:
    """Where the program expects the file."""
    if "local_dir" in request:
        return Path(request["local_dir"], request["filename"])
    return _place_in_cache(request)


def _place_in_cache(request: dict[str, Any]) -> Path:
    repository = Path(request["cache_dir"], "--".join(["models", *request["repo_id"].split("/")]))
    reference = repository / "refs" / request["revision"]
    commit = reference.read_text().strip() if reference.is_file() else request["revision"]
    return Path(repository, "snapshots", commit, request["filename"])


def _put_hollow_file(request: dict[str, Any], remote: RemoteFile, place: Path) -> bool:
    """False if the file is to be downloaded after all."""
    hollow_files = scratch.current() / "hollow"
    hollow_files.mkdir(exist_ok=True)  # csrc/dry_run/operators/hollow.cpp does nothing without it
    place.parent.mkdir(parents=True, exist_ok=True)
    staged = place.with_name(f".{uuid.uuid4().hex}.safetensors")
    # As after a real download, the cache gets a link and a folder gets the file itself.
    file = staged if "local_dir" in request else hollow_files / staged.name
    try:
        if not hollow.write(file, remote.size, remote.read):
            return False
        if file != staged:
            staged.symlink_to(file)
        staged.replace(place)
    except NoRangesError:
        problem = f"the server of {request['repo_id']} does not send parts of files"
        if remote.size > _LARGEST_FORCED_DOWNLOAD:
            raise MemprofError(
                f"The dry run would have to download all {remote.size / 1e9:.1f} GB of {request['filename']}, because "
                f"{problem}. Set {DOWNLOAD_VARIABLE}=1 to allow that, or set HF_ENDPOINT to another server."
            ) from None
        scratch.say_once(f"{problem}, so its weights are downloaded in full.")
        return False
    finally:
        staged.unlink(missing_ok=True)
    return True


def _record_of_place(request: dict[str, Any]) -> Path:
    """It exists once this very request has been answered with a hollow file."""
    return scratch.record_of(str(_place_of(request)), request["repo_id"], request["revision"])
