"""Builds this Python's wheel into dist/, with the native parts compiled for each torch. `make wheel` runs it.

python tools/make_wheel.py [TORCH_RELEASE...]
"""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import old_linux
import torch_parts
from pypi_simple import DistributionPackage

from line_memprof.native import compiling, libraries, shipped
from line_memprof.native.cache import cache_folder
from line_memprof.native.libraries import Library
from line_memprof.native.toolchain import Torch

ROOT = Path(__file__).parents[1]
CACHE = cache_folder() / "wheel"
FOR_EACH_TORCH = [library for library in libraries.ALL if library.torch_libraries]
CUDA_OF_RUNTIMES = {12: "12.8", 13: "13.0"}  # the pretend GPU depends on the major release alone


def compiled(wanted: Sequence[Library], key: str, headers: Sequence[str], compiler: old_linux.Compiler) -> list[Path]:
    """They are kept, so that the other Pythons' wheels reuse them."""
    recipes = [Path(module.__file__ or "").read_bytes() for module in (compiling, old_linux)]
    digest = hashlib.sha256(
        b"".join([key.encode(), *recipes, *(repr(one).encode() + one.source_bytes for one in wanted)])
    )
    folder = CACHE / "compiled" / digest.hexdigest()[:16]
    targets = {library: folder / library.filename for library in wanted}
    if not (folder / "done").exists():
        folder.mkdir(parents=True, exist_ok=True)
        flags = [*headers, "-ffunction-sections", f"-ffile-prefix-map={ROOT}=.", f"-ffile-prefix-map={CACHE}=."]
        recipe = compiling.Recipe([compiler.program("g++"), *compiler.link_flags], flags, ["-Wl,--no-as-needed"])
        compiling.compile_all(targets, recipe, lambda *_: None)
        (folder / "done").touch()
    return list(targets.values())


def cuda_flags(version: str) -> list[str]:
    return [f"-isystem{folder}" for folder in torch_parts.cuda_headers(version, CACHE / "cuda")]


def identity_of(wheel: DistributionPackage) -> Torch:
    folder = torch_parts.fetch(wheel, torch_parts.IDENTITY, CACHE / "torch" / wheel.filename)
    return Torch(folder / "torch", str(torch_parts.release_of(wheel)))


def parts_for(wheel: DistributionPackage, torch: Torch, compiler: old_linux.Compiler) -> dict[str, Path]:
    """By their paths in the package. Builds from one commit have the same headers, whatever their Python."""
    build = hashlib.sha256((torch.folder / "version.py").read_bytes()).hexdigest()[:8]
    headers = torch_parts.fetch(wheel, torch_parts.HEADERS, CACHE / "headers" / f"{torch.version}-{build}")
    flags = [torch.abi_flag, f"-isystem{headers}/torch/include", *cuda_flags(torch.cuda_version)]
    parts = {
        f"torch-{torch.version}-{build}/{path.name}": path
        for path in compiled(FOR_EACH_TORCH, build + torch.abi_flag, flags, compiler)
    }
    cuda = CUDA_OF_RUNTIMES[torch.cuda_release]
    (runtime,) = compiled([libraries.RUNTIME], cuda, [f"-isystem{headers}/torch/include", *cuda_flags(cuda)], compiler)
    return parts | {f"cuda-{torch.cuda_release}/{runtime.name}": runtime}


def add_prebuilt(folder: Path, releases: list[str], compiler: old_linux.Compiler) -> None:
    wheels, index = torch_parts.torch_wheels(releases), {}
    with ThreadPoolExecutor(4) as pool:
        for wheel, torch in zip(wheels, pool.map(identity_of, wheels), strict=True):
            if not torch.allocator_library.exists():  # on Arm, older releases are CPU builds
                continue
            print(f"torch {torch.version}, with CUDA {torch.cuda_version}", flush=True)
            parts = parts_for(wheel, torch, compiler)
            for name, path in parts.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, folder / name)
            index[torch.fingerprint] = {path.name: name for name, path in parts.items()}
    (folder / shipped.INDEX).write_text(json.dumps(index, indent=1))


def main(releases: list[str]) -> None:
    compiler = old_linux.Compiler(CACHE)
    with tempfile.TemporaryDirectory() as temporary:
        tree, plain = Path(temporary, "tree"), Path(temporary, "plain")
        shutil.copytree(
            ROOT, tree, ignore=shutil.ignore_patterns(".*", "*.so", "*.egg-info", "__pycache__", "build", "dist")
        )
        add_prebuilt(tree / "line_memprof" / shipped.FOLDER.name, releases, compiler)
        gcc, gxx = compiler.program("gcc"), compiler.program("g++")
        environment = {
            **os.environ,
            "CC": gcc,
            "CXX": gxx,
            "LDSHARED": f"{gcc} -shared",
            "LDCXXSHARED": f"{gxx} -shared",
        }
        environment["LDFLAGS"] = shlex.join(compiler.link_flags)
        subprocess.run(
            [sys.executable, "-m", "build", "--quiet", "--wheel", "--outdir", plain, tree], env=environment, check=True
        )
        # This refuses a wheel that needs anything newer than the platform has, and otherwise gives it that tag.
        repair = ["repair", "--plat", old_linux.PLATFORM, "--only-plat", "--exclude=libc10*", "--exclude=libtorch*"]
        subprocess.run([sys.executable, "-m", "auditwheel", *repair, "-w", ROOT / "dist", *plain.iterdir()], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
