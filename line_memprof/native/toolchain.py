"""Finds the compiler, torch's headers and libraries, and CUDA's headers, without importing torch."""

from __future__ import annotations

import importlib.util
import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from line_memprof.errors import MemprofError

OLDEST_TORCH = (2, 6)


def _package_folder(name: str) -> Path | None:
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


@dataclass(frozen=True)
class Torch:
    folder: Path
    version: str

    @property
    def allocator_library(self) -> Path:
        return self.folder / "lib" / "libc10_cuda.so"

    def compile_flags(self) -> list[str]:
        new_string_abi = bool(re.search(rb"_ZN3c10\w+B5cxx11", (self.folder / "lib" / "libc10.so").read_bytes()))
        return [f"-D_GLIBCXX_USE_CXX11_ABI={int(new_string_abi)}", f"-isystem{self.folder / 'include'}"]

    def link_flags(self, libraries: tuple[str, ...]) -> list[str]:
        lib = self.folder / "lib"
        return [f"-L{lib}", f"-Wl,-rpath,{lib}", *(f"-l{name}" for name in libraries)]


def find_torch() -> Torch:
    """The installed torch, if it is one whose allocator can be watched."""
    folder = _package_folder("torch")
    if folder is None:
        raise MemprofError("torch is not installed. Install a CUDA build of torch 2.6 or later.")
    found = re.search(r"__version__ = ['\"]((\d+)\.(\d+)[^'\"]*)", (folder / "version.py").read_text())
    if found is None or (int(found[2]), int(found[3])) < OLDEST_TORCH:
        raise MemprofError(
            f"torch {found[1] if found else 'in ' + str(folder)} is too old. Install torch 2.6 or later."
        )
    torch = Torch(folder, found[1])
    if not torch.allocator_library.exists():
        raise MemprofError(
            f"torch {torch.version} is a CPU build, or another build without CUDA, so there is no CUDA memory to "
            "measure. Install a CUDA build of torch; with it, `memprof --dry-run` works even without a GPU."
        )
    return torch


def find_compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    program = shutil.which(command[0])
    if program is None:
        raise MemprofError(
            f"No C++ compiler was found ({command[0]!r}), and the allocator probe is compiled on first use. "
            "Install g++ (for example `apt install g++`), or name a compiler in CXX."
        )
    return [program, *command[1:]]


def find_cuda_headers(torch: Torch) -> list[Path]:
    """Folders to search in order. Those of torch's own CUDA release lack crt/, which Triton's wheel has."""
    release = re.search(r"cuda\b.* = ['\"](\d+)", (torch.folder / "version.py").read_text())
    nvidia = torch.folder.parent / "nvidia"
    candidates = [nvidia / f"cu{release[1] if release else ''}" / "include", nvidia / "cuda_runtime" / "include"]
    toolkits = [Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda"), *Path(sys.prefix).glob("targets/*-linux")]
    triton = _package_folder("triton")
    bundled = [triton / "backends" / "nvidia" / "include"] if triton else []
    installed = [toolkit / "include" for toolkit in toolkits]
    # With no nvidia wheel, torch was built against a toolkit, whose headers then have to come first.
    candidates += bundled + installed if nvidia.is_dir() else installed + bundled
    folders = [folder for folder in candidates if (folder / "cuda_runtime_api.h").exists()]
    for count, folder in enumerate(folders, start=1):
        if (folder / "crt" / "host_config.h").exists():
            return folders[:count]
    raise MemprofError(
        "CUDA's headers were not found. Run `pip install triton`, which has them, or set CUDA_HOME to a CUDA toolkit."
    )
