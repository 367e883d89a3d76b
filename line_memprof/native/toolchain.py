"""Finds the compiler, torch's headers and libraries, and CUDA's headers, without importing torch."""

from __future__ import annotations

import contextlib
import hashlib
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

    @property
    def prefix(self) -> Path:
        """The folder that has its lib/ and include/. conda's torch keeps both outside the package."""
        has_own_headers = (self.folder / "include" / "c10").is_dir()
        return self.folder if has_own_headers else self.allocator_library.resolve().parents[1]

    @property
    def cuda_version(self) -> str:
        found = re.search(r"cuda\b.* = ['\"](\d+\.\d+)", (self.folder / "version.py").read_text())
        return found[1] if found else "0.0"

    @property
    def cuda_release(self) -> int:
        return int(self.cuda_version.partition(".")[0])

    @property
    def fingerprint(self) -> str:
        """Of this exact build. One with the same version, from conda or a vendor, may lay its classes out otherwise."""
        files = self.folder / "version.py", self.folder / "lib" / "libc10.so", self.allocator_library
        return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()

    def compile_flags(self) -> list[str]:
        if not (self.prefix / "include" / "c10").is_dir():
            raise MemprofError(
                f"torch's C++ headers are in neither {self.folder / 'include'} nor {self.prefix / 'include'}. "
                "Reinstall torch, or with conda install its `libtorch` package."
            )
        return [self.abi_flag, f"-isystem{self.prefix / 'include'}"]

    @property
    def abi_flag(self) -> str:
        new_string_abi = bool(re.search(rb"_ZN3c10\w+B5cxx11", (self.folder / "lib" / "libc10.so").read_bytes()))
        return f"-D_GLIBCXX_USE_CXX11_ABI={int(new_string_abi)}"

    def link_flags(self) -> list[str]:
        lib = self.prefix / "lib"
        return [f"-L{lib}", f"-Wl,-rpath,{lib}"]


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


def find_compiler(torch: Torch) -> list[str]:
    command = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if program := shutil.which(command[0]):
        return [program, *command[1:]]
    managers = {"apt-get": "apt-get install g++", "dnf": "dnf install gcc-c++", "zypper": "zypper install gcc-c++"}
    install = next(
        (text for name, text in managers.items() if shutil.which(name)), "conda install -c conda-forge cxx-compiler"
    )
    raise MemprofError(
        f"There are no prebuilt parts for this torch {torch.version}, and no C++ compiler ({command[0]!r}). "
        f"Install g++ with `{install}`, or name a compiler in CXX."
    )


def _cuda_release_of(folder: Path) -> int | None:
    with contextlib.suppress(OSError):
        if found := re.search(rb"define\s+CUDART_VERSION\s+(\d+)", (folder / "cuda_runtime_api.h").read_bytes()):
            return int(found[1]) // 1000
    return None


def find_cuda_headers(torch: Torch) -> list[Path]:
    """Folders to search in order: the runtime's headers, then the compiler's crt/ if they lack it, as pip's do.

    The runtime's have to be of torch's own major release. Others compile, but lay out a device's properties wrongly.
    """
    nvidia, triton = torch.folder.parent / "nvidia", _package_folder("triton")
    wheels = [nvidia / name for name in (f"cu{torch.cuda_release}", "cuda_runtime", "cuda_nvcc")]
    bundled = [triton / "backends" / "nvidia"] if triton else []
    toolkits = [*torch.prefix.glob("targets/*-linux"), *Path(sys.prefix).glob("targets/*-linux")]
    chosen = os.environ.get("CUDA_HOME")
    toolkits = [Path(chosen), *toolkits] if chosen else [*toolkits, Path("/usr/local/cuda")]
    # With no nvidia wheel, torch was built against a toolkit, whose headers then have to come first.
    folders = [one / "include" for one in wheels + (bundled + toolkits if nvidia.is_dir() else toolkits + bundled)]

    releases = {folder: release for folder in folders if (release := _cuda_release_of(folder))}
    runtime = next((folder for folder, release in releases.items() if release == torch.cuda_release), None)
    crt = runtime and next((one for one in (runtime, *folders) if (one / "crt" / "host_config.h").exists()), None)
    if runtime and crt:
        return list(dict.fromkeys((runtime, crt)))

    wanted = torch.cuda_release
    problem = f"The headers of CUDA {wanted}, which this torch was built with, were not found."
    if releases and not runtime:
        problem += " " + " ".join(f"Those in {folder} are CUDA {release}'s." for folder, release in releases.items())
    if torch.prefix != torch.folder:
        crt_package = "cuda-crt-dev_linux-" + ("64" if os.uname().machine == "x86_64" else "aarch64")
        install = f"conda install -c conda-forge cuda-version={torch.cuda_version} cuda-cudart-dev {crt_package}"
    elif wanted == 12:
        install = "pip install nvidia-cuda-runtime-cu12 nvidia-cuda-nvcc-cu12"
    else:
        install = f"pip install 'nvidia-cuda-runtime=={wanted}.*' 'nvidia-cuda-crt=={wanted}.*'"
    raise MemprofError(f"{problem} Run `{install}`, or set CUDA_HOME to a CUDA {wanted} toolkit.")
