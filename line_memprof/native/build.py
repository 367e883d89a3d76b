"""Gives each native library: the one that was shipped for this torch, or else one compiled into the user's cache."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from line_memprof.errors import MemprofError, say
from line_memprof.native import libraries, shipped
from line_memprof.native.cache import cache_folder
from line_memprof.native.libraries import Library
from line_memprof.native.toolchain import Torch, find_compiler, find_cuda_headers, find_torch
from line_memprof.real_files import make_real

_STEPS_SHOWN = 4


def build(library: Library) -> Path:
    return build_all([library])[library]


def build_all(wanted: Sequence[Library]) -> dict[Library, Path]:
    """Those that have to be compiled are compiled together."""
    torch = find_torch()
    try:
        if folder := shipped.folder_for(torch):
            return {library: folder / library.filename for library in wanted}
        compiler = find_compiler(torch)
        targets = {one: _path_in_cache(one, torch, compiler) for one in libraries.ALL if one in wanted}
        if missing := {library: target for library, target in targets.items() if not _is_sound(target)}:
            _compile_once(missing, torch, compiler)
    except OSError as error:
        raise MemprofError(
            f"Cannot prepare {wanted[0].title} in {cache_folder()}: {error.strerror}. "
            "Set LINE_MEMPROF_CACHE to a folder that can be written."
        ) from error
    return targets


def _path_in_cache(library: Library, torch: Torch, compiler: list[str]) -> Path:
    recipe = Path(__file__).with_name("compiling.py").read_bytes()
    digest = hashlib.sha256(repr((library, torch, compiler)).encode() + recipe + library.source_bytes)
    for binary in (torch.allocator_library, Path(compiler[0])):
        status = binary.stat()
        digest.update(f"{status.st_size} {status.st_mtime_ns}".encode())
    return cache_folder() / f"{Path(library.filename).stem}-{digest.hexdigest()[:16]}" / library.filename


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _is_sound(target: Path) -> bool:
    """Loading a damaged library can crash the process, so each is checked against its recorded sum."""
    try:
        return target.with_name("sha256").read_bytes() == _checksum(target).encode()
    except OSError:
        return False


def _compile_once(targets: dict[Library, Path], torch: Torch, compiler: list[str]) -> None:
    """Several ranks may ask at the same time."""
    from filelock import FileLock  # an flock, so a killed build blocks nobody

    from line_memprof.native import compiling

    with contextlib.ExitStack() as locks:
        for target in targets.values():
            target.parent.mkdir(parents=True, exist_ok=True)
            locks.enter_context(FileLock(target.parent / "lock"))
            for abandoned in target.parent.glob("*.partial"):
                abandoned.unlink()
        # A killed build's compiler can outlive it, so each build writes a file of its own.
        partials = {
            one: path.with_name(f"{os.getpid()}.partial") for one, path in targets.items() if not _is_sound(path)
        }
        if not partials:
            return
        flags = [*torch.compile_flags(), *(f"-isystem{folder}" for folder in find_cuda_headers(torch))]
        titles = ", ".join(library.title for library in partials)
        say(f"compiling {titles} for torch {torch.version} (once; it is cached in {cache_folder()})")
        compiling.compile_all(partials, compiling.Recipe(compiler, flags, torch.link_flags()), _show_progress)
        for library, partial in partials.items():
            partial.with_name("sha256").write_text(_checksum(partial))
            partial.replace(targets[library])
            make_real(sorted(partial.parent.iterdir()), may_replace=True)


def _show_progress(done: int, total: int) -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        sys.stderr.write(f"\r  {done} of {total} files" + "\n" * (done == total))
    elif total > _STEPS_SHOWN and done * _STEPS_SHOWN // total > (done - 1) * _STEPS_SHOWN // total:
        say(f"{done} of {total} files are done")
