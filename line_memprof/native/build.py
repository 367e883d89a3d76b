"""Compiles a library once per torch build, compiler and source, and keeps it in the user's cache."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from line_memprof.errors import MemprofError, say
from line_memprof.native.toolchain import Torch, find_compiler, find_cuda_headers, find_torch
from line_memprof.real_files import make_real

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package once installed, beside it in a checkout.
SOURCE_FOLDER = _PACKAGE / "csrc" if (_PACKAGE / "csrc").is_dir() else _PACKAGE.parent / "csrc"

# Structures are often filled in part on purpose, and the spelling that every torch accepts may be a deprecated one.
WARNINGS = ("-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Wno-deprecated-declarations")


@dataclass(frozen=True)
class Library:
    title: str
    filename: str
    patterns: tuple[str, ...]  # of its sources, which are all in one folder of csrc/
    torch_libraries: tuple[str, ...] = ()
    flags: tuple[str, ...] = ("-O2",)

    @property
    def sources(self) -> list[Path]:
        return sorted(source for pattern in self.patterns for source in SOURCE_FOLDER.glob(pattern))


ALLOCATOR_PROBE = Library(
    "the allocator probe", "allocator_probe.so", ("probe/allocator_probe.cpp",), ("c10", "c10_cuda", "torch_cpu")
)
OPERATOR_PROBE = Library(
    "the operator probe",
    "operator_probe.so",
    ("probe/operator_probe.cpp",),
    ("c10", "torch_cpu"),
    ("-O2", "-fno-access-control"),
)


def cache_folder() -> Path:
    if chosen := os.environ.get("LINE_MEMPROF_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute() / "line_memprof"


def build(library: Library) -> Path:
    """The path of the compiled library, compiling it if the cache has no sound copy."""
    torch, compiler = find_torch(), find_compiler()
    target = (
        cache_folder() / f"{Path(library.filename).stem}-{_fingerprint(library, torch, compiler)}" / library.filename
    )
    if _is_sound(target):
        return target

    from filelock import FileLock  # an flock, so a killed build blocks nobody

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.parent / "lock"):
            if not _is_sound(target):
                say(f"compiling {library.title} for torch {torch.version} (once; it is cached in {cache_folder()})")
                _compile(library, torch, compiler, target)
                make_real(sorted(target.parent.iterdir()), may_replace=True)
    except OSError as error:
        raise MemprofError(
            f"Cannot build {library.title} in {cache_folder()}: {error.strerror}. "
            "Set LINE_MEMPROF_CACHE to a folder that can be written."
        ) from error
    return target


def _fingerprint(library: Library, torch: Torch, compiler: list[str]) -> str:
    digest = hashlib.sha256(repr((library, torch, compiler)).encode() + Path(__file__).read_bytes())
    for binary in (torch.allocator_library, Path(compiler[0])):
        status = binary.stat()
        digest.update(f"{status.st_size} {status.st_mtime_ns}".encode())
    # A source includes headers from its own folder and from those above it.
    folders = {
        folder for source in library.sources for folder in source.parents if folder.is_relative_to(SOURCE_FOLDER)
    }
    for source in sorted({*library.sources, *(header for folder in folders for header in folder.glob("*.h"))}):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _is_sound(target: Path) -> bool:
    """Loading a damaged library can crash the process, so each is checked against its recorded sum."""
    try:
        return target.with_name("sha256").read_bytes() == _checksum(target).encode()
    except OSError:
        return False


def _compile(library: Library, torch: Torch, compiler: list[str], target: Path) -> None:
    import subprocess

    # A killed build's compiler can outlive it, so each build writes a file of its own.
    for abandoned in target.parent.glob("*.partial"):
        abandoned.unlink()
    partial = target.with_name(f"{os.getpid()}.partial")
    # NDEBUG is as in torch's own build: it changes the layout of some of its classes.
    command = [
        *compiler,
        "-std=c++20",
        "-shared",
        "-fPIC",
        "-fvisibility=hidden",
        "-pthread",
        "-DNDEBUG",
        *WARNINGS,
        *library.flags,
    ]
    command += [*torch.compile_flags(), *(f"-isystem{folder}" for folder in find_cuda_headers(torch))]
    command += [*map(str, library.sources), "-o", str(partial), "-ldl"]
    if library.torch_libraries:
        command += torch.link_flags(library.torch_libraries)
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, encoding=sys.getfilesystemencoding(), errors="replace"
    )
    log = target.with_name("build.log")
    log.write_text(f"{' '.join(command)}\n{result.stdout}{result.stderr}", errors="replace")
    if result.returncode != 0:
        raise MemprofError(
            f"Compiling {library.title} failed; the compiler's output is in {log}. {_remedy(result.stderr)}"
        )
    target.with_name("sha256").write_text(_checksum(partial))
    partial.replace(target)


def _remedy(errors: str) -> str:
    # A header of C++20's own, such as <span>, has no suffix.
    if missing := re.search(r"fatal error: '?([^:' ]+\.\w+)'?(?:: No such file| file not found)", errors):
        return f"The header {missing[1]} was not found. Install the package that has it, or add its folder to CPATH."
    return "It needs a C++20 compiler, such as g++ 12: install one, or name it in CXX."
