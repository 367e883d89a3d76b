"""Answers huggingface_hub's downloads of safetensors weights with hollow files.

huggingface_hub decides as usual whether a file has to be downloaded. If so it is stopped just before, when it has
recorded nothing about the file, and a hollow one is put in its place. That place has a name of weights, so the guard
in csrc/dry_run/files shows it to this run alone.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import inspect
import uuid
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

from line_memprof.dry_run import hollow
from line_memprof.dry_run.hub import DOWNLOAD_VARIABLE
from line_memprof.dry_run.remote_file import NoRangesError, RemoteFile
from line_memprof.errors import MemprofError, say

_REQUEST = {"repo_id", "repo_type", "filename", "revision", "cache_dir", "headers", "force_download"}
# The private functions of huggingface_hub.file_download that are wrapped, and the arguments that are read.
PRIVATE_PARTS = {
    "_hf_hub_download_to_cache_dir": _REQUEST,
    "_hf_hub_download_to_local_dir": _REQUEST | {"local_dir"},
    "_download_to_tmp_and_move": {"url_to_download", "headers", "expected_size"},
}
_SMALLEST_HOLLOW_FILE = 1 << 20
_LARGEST_FORCED_DOWNLOAD = 1 << 30

_is_stopping = ContextVar("is_stopping", default=False)


class _Stopped(BaseException):
    """It is no Exception, so that nothing on its way takes it for a failure to try again."""

    def __init__(self, remote: RemoteFile) -> None:
        self.remote = remote


def wrap(scratch: Path, module: ModuleType) -> None:
    """`module` is huggingface_hub.file_download."""
    for name, arguments in PRIVATE_PARTS.items():
        function = getattr(module, name, None)
        if not callable(function) or not arguments <= inspect.signature(function).parameters.keys():
            message = f"this huggingface_hub has changed {name}, so weights are downloaded in full"
            return _say_once(scratch, f"{message}. Upgrade line_memprof, or use an earlier huggingface_hub.")

    def replace(name: str, replacement: Callable[..., Any]) -> None:
        original = getattr(module, name)
        bind = inspect.signature(original).bind

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return replacement(original, bind(*args, **kwargs).arguments)

        setattr(module, name, wrapper)

    to_cache, to_folder, transfer = PRIVATE_PARTS
    replace(transfer, _stop_transfer)
    for name in to_cache, to_folder:
        replace(name, functools.partial(_provide, scratch))


def _stop_transfer(transfer: Callable[..., None], arguments: dict[str, Any]) -> None:
    if _is_stopping.get() and (arguments["expected_size"] or 0) >= _SMALLEST_HOLLOW_FILE:
        # For a file in Xet's storage this is the hub's ordinary address, which serves ranges too.
        raise _Stopped(RemoteFile(arguments["url_to_download"], arguments["headers"], arguments["expected_size"]))
    transfer(**arguments)


def _provide(scratch: Path, download: Callable[..., Any], request: dict[str, Any]) -> Any:
    if request["repo_type"] != "model" or not request["filename"].endswith(".safetensors") or request.get("dry_run"):
        return download(**request)
    with _taking_turns(scratch, request["repo_id"], request["filename"]):
        try:
            return _find_on_disk(scratch, download, request)
        except _Stopped as stopped:
            remote = stopped.remote
        place = _place_of(request)
        if not _put_hollow_file(scratch, request, remote, place):
            return download(**request)
        _record_of_place(scratch, request).touch()
    _say_once(
        scratch,
        f"the weights of {request['repo_id']} were not downloaded, so its large tensors hold zeros. "
        f"Set {DOWNLOAD_VARIABLE}=1 to download them.",
    )
    return str(place)


def _find_on_disk(scratch: Path, download: Callable[..., Any], request: dict[str, Any]) -> Any:
    """Raises _Stopped if the file would have to be downloaded."""
    is_forced = False
    if "local_dir" in request:
        # huggingface_hub would hash a hollow file in that folder, or copy one from the cache, zeros and all.
        place = _place_of(request)
        if hollow.is_hollow(place) and (_record_of_place(scratch, request).exists() or request.get("local_files_only")):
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


def _put_hollow_file(scratch: Path, request: dict[str, Any], remote: RemoteFile, place: Path) -> bool:
    """False if the file is to be downloaded after all."""
    (scratch / "hollow").mkdir(exist_ok=True)  # csrc/dry_run/operators/hollow.cpp does nothing without it
    place.parent.mkdir(parents=True, exist_ok=True)
    staged = place.with_name(f".{uuid.uuid4().hex}.safetensors")
    # The cache gets a link, and keeps the repository's other files. A folder gets the file itself, which makes it a
    # pretend checkpoint: the guard then leaves no folder that a later run could take for a finished download.
    file = staged if "local_dir" in request else scratch / "hollow" / staged.name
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
        _say_once(scratch, f"{problem}, so its weights are downloaded in full.")
        return False
    finally:
        staged.unlink(missing_ok=True)
    return True


def _record_of(scratch: Path, *key: str) -> Path:
    (scratch / "hub").mkdir(exist_ok=True)
    return scratch / "hub" / hashlib.sha256(repr(key).encode()).hexdigest()


def _record_of_place(scratch: Path, request: dict[str, Any]) -> Path:
    """It exists once this very request has been answered with a hollow file."""
    return _record_of(scratch, str(_place_of(request)), request["repo_id"], request["revision"])


@contextlib.contextmanager
def _taking_turns(scratch: Path, *key: str) -> Iterator[None]:
    """So that of a run's ranks one fetches a file, and the others find it."""
    with open(_record_of(scratch, *key), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough if another thread has forked meanwhile


def _say_once(scratch: Path, message: str) -> None:
    with contextlib.suppress(FileExistsError):
        _record_of(scratch, message).touch(exist_ok=False)
        say(f"dry run: {message}")
