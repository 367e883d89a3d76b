"""Keeps a dry run, whose large tensors hold zeros, from harming real checkpoints.

A save goes to a stand-in, `NAME.dry-run`, which loading NAME in the same run reads. Where NAME does not exist, it
is a link to the stand-in until the run ends, so that any reader finds it and no later run resumes from it.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import functools
import io
import os
import pkgutil
import shutil
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

from line_memprof.dry_run import START_VARIABLE
from line_memprof.errors import say
from line_memprof.import_hook import when_imported

SUFFIX = ".dry-run"
_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".pth.tar", ".gguf", ".distcp")
_INDEX_SUFFIXES = (".index.json", ".metadata")  # without these, a checkpoint's shards are of no use
_PICKLED_MAGIC = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"  # how torch's format began before it was a zip file

_open, _replace, _unlink = builtins.open, os.replace, os.unlink
_say_once = functools.cache(say)


class _Builtin:
    """Replaces a built-in function. Like one, and unlike a Python function, it is no method when put in a class."""

    def __init__(self, original: Callable[..., Any], replacement: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._replacement = replacement
        self._name = original.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._replacement(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        module = {"open": "io", "rmtree": "shutil"}.get(self._name, "os")
        return pkgutil.resolve_name, (f"{module}:{self._name}",)


def install() -> None:
    if START_VARIABLE not in os.environ:
        begin_run()
    builtins.open = io.open = _Builtin(_open, _guard_open)
    os.rename, os.replace = _guard_move(os.rename), _guard_move(os.replace)
    os.remove, os.unlink = _guard_removal(os.remove), _guard_removal(os.unlink)
    shutil.rmtree = _guard_removal(shutil.rmtree)
    if sys.version_info < (3, 11) and (pathlib := sys.modules.get("pathlib")):  # it kept the originals when imported
        vars(pathlib._normal_accessor).update(open=io.open, rename=os.rename, replace=os.replace, unlink=os.unlink)
    when_imported("torch", _guard_torch)
    when_imported("safetensors", _guard_safetensors)


def begin_run() -> None:
    """Files from before now are the user's. This process removes the run's links when it ends."""
    os.environ[START_VARIABLE] = f"{time.time_ns()}-{os.getpid()}"
    atexit.register(_remove_links, _journal(), os.getpid())


def _journal() -> str:
    """The file that lists the names that have stand-ins, for all the processes of this run."""
    return os.path.join(os.environ.get("TMPDIR") or "/tmp", f"line_memprof-saves-{os.environ.get(START_VARIABLE)}")


def _entry(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _note_saved(path: str) -> None:
    with contextlib.suppress(OSError), _open(_journal(), "ab") as journal:
        journal.write(os.fsencode(_entry(path)) + b"\0")


def _saved(journal: str) -> list[str]:
    try:
        with _open(journal, "rb") as file:
            return [os.fsdecode(entry) for entry in file.read().split(b"\0")[:-1]]
    except OSError:
        return []


def _remove_links(journal: str, owner: int) -> None:
    if os.getpid() == owner and (saved := _saved(journal)):
        for path in [*filter(_is_link, set(saved)), journal]:
            _unlink(path)


def _path_of(target: Any) -> str | None:
    return os.fsdecode(target) if isinstance(target, str | bytes | os.PathLike) else None


def _is_link(path: str) -> bool:
    return os.path.islink(path) and os.readlink(path) == os.path.basename(path) + SUFFIX


def _is_from_this_run(path: str) -> bool:
    return os.stat(path).st_mtime_ns >= int(os.environ.get(START_VARIABLE, "0").partition("-")[0])


def _has_stand_in(path: str) -> bool:
    return os.path.isfile(path + SUFFIX) and _entry(path) in _saved(_journal())


def _is_checkpoint(path: str) -> bool:
    """Whether this is an existing file of weights that is not a stand-in."""
    if not os.path.isfile(path) or path.endswith(SUFFIX) or _is_link(path):
        return False
    if path.endswith(_CHECKPOINT_SUFFIXES + _INDEX_SUFFIXES):
        return os.path.getsize(path) > 0
    try:
        with _open(path, "rb") as file:
            head = file.read(320)
    except OSError:
        return False
    is_safetensors = head[4:10] == b'\0\0\0\0{"'
    return is_safetensors or (head.startswith(b"PK") and b"/data.pkl" in head) or _PICKLED_MAGIC in head[:32]


def _is_users_checkpoint(path: str) -> bool:
    return _is_checkpoint(path) and not _is_from_this_run(path)


def _say_not_real(path: str) -> None:
    _say_once(f"dry run: large tensors are not real, so do not use what the program saves in {path}")


def _for_writing(path: str) -> str:
    if path.endswith(SUFFIX) or (os.path.exists(path) and not os.path.isfile(path)):  # such as /dev/null
        return path
    if (
        os.path.isfile(path) and not os.path.getsize(path) and not _is_link(path)
    ):  # a temporary file, perhaps still open
        _say_not_real(path)
        return path
    _say_once(f"dry run: large tensors are not real, so {path} is left alone and the save goes to {path}{SUFFIX}")
    _note_saved(path)
    if not os.path.lexists(path):
        # Saving reports a missing folder itself, and a file system without links only loses other readers.
        with contextlib.suppress(OSError):
            os.symlink(os.path.basename(path) + SUFFIX, path)
    return path + SUFFIX


def _for_reading(path: str) -> str:
    return path + SUFFIX if _has_stand_in(path) else path


def _redirect(function: Callable[..., Any], position: int, keyword: str, choose: Callable[[str], str]) -> Any:
    @functools.wraps(function)
    def redirected(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position and (path := _path_of(args[position])):
            args = (*args[:position], choose(path), *args[position + 1 :])
        elif path := _path_of(kwargs.get(keyword)):
            kwargs[keyword] = choose(path)
        return function(*args, **kwargs)

    return redirected


def _guard_torch(torch: ModuleType) -> None:
    save = _redirect(torch.save, 1, "f", _for_writing)

    @functools.wraps(torch.save)
    def guarded_save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        name = getattr(f, "name", None) if hasattr(f, "write") else None
        if isinstance(name, str) and os.path.isfile(name) and not name.endswith(SUFFIX):
            _say_not_real(name)
        save(obj, f, *args, **kwargs)

    load = _redirect(torch.load, 0, "f", _for_reading)
    for module in (torch, torch.serialization):
        vars(module).update(save=guarded_save, load=load)
    for scripted in (torch._C.ScriptModule, torch._C.ScriptFunction):
        scripted.save = _redirect(scripted.save, 1, "filename", _for_writing)
    torch.jit.load = _redirect(torch.jit.load, 0, "f", _for_reading)


def _guard_safetensors(safetensors: ModuleType) -> None:
    """Its torch and numpy modules, which cannot have been imported yet, take these two from it."""
    vars(safetensors).update(
        serialize_file=_redirect(safetensors.serialize_file, 1, "filename", _for_writing),
        safe_open=_redirect(safetensors.safe_open, 0, "filename", _for_reading),
    )


def _guard_open(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    """`open(path, "wb")` empties a checkpoint before torch.save is even called."""
    if isinstance(mode, str) and (path := _path_of(file)):
        if "w" in mode and _is_checkpoint(path):
            file = _for_writing(path)
        elif "r" in mode and _has_stand_in(path):
            file = path + SUFFIX
        elif ("a" in mode or "+" in mode) and _is_users_checkpoint(path):
            file = shutil.copyfile(path, _for_writing(path)) if not _has_stand_in(path) else path + SUFFIX
    return _open(file, mode, *args, **kwargs)


def _guard_move(move: Callable[..., None]) -> Any:
    def guarded(src: Any, dst: Any, **folders: Any) -> None:
        source, target = _path_of(src), _path_of(dst)
        if source is None or target is None or any(folder is not None for folder in folders.values()):
            move(src, dst, **folders)
        elif _has_stand_in(source) and not os.path.isdir(target):  # saved under a temporary name, then moved into place
            _replace(source + SUFFIX, _for_writing(target))
            if _is_link(source):
                _unlink(source)
        elif _is_users_checkpoint(source):
            _say_once(f"dry run: the checkpoint {source} is not moved")
        elif _is_checkpoint(target):
            move(source, _for_writing(target))
        else:
            move(src, dst)
            for path in filter(_is_link, _files_in(target)):
                _note_saved(path)

    return _Builtin(move, guarded)


def _files_in(folder: str) -> list[str]:
    return [os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names]


def _guard_removal(remove: Callable[..., None]) -> Any:
    """Programs delete their older checkpoints once they have saved a new one."""

    def guarded(path: Any, *args: Any, **kwargs: Any) -> None:
        name = _path_of(path) if kwargs.get("dir_fd") is None else None
        if name and not os.path.islink(name) and any(map(_is_users_checkpoint, [name, *_files_in(name)])):
            _say_once(f"dry run: {name} is not deleted, because it holds a real checkpoint")
        else:
            remove(path, *args, **kwargs)
        if name and _has_stand_in(name):
            _unlink(name + SUFFIX)

    return _Builtin(remove, guarded)
