"""Fetches from the package index the few files of each torch that compiling needs, by range requests."""

from __future__ import annotations

import fnmatch
import functools
import os
import platform
import shutil
import sys
import zipfile
from pathlib import Path

import fsspec
from packaging.utils import parse_wheel_filename
from packaging.version import Version
from pypi_simple import PYPI_SIMPLE_ENDPOINT, DistributionPackage, PyPISimple

from line_memprof.native.toolchain import OLDEST_TORCH

IDENTITY = ("torch/version.py", "torch/lib/libc10.so", "torch/lib/libc10_cuda.so")
HEADERS = ("torch/include/*",)
_BLOCK = 2**21


@functools.cache
def _wheels_of(project: str) -> list[DistributionPackage]:
    """For this processor, from the oldest release. A release's later builds follow its earlier ones."""
    with PyPISimple(os.environ.get("PIP_INDEX_URL", PYPI_SIMPLE_ENDPOINT)) as index:
        wheels = [one for one in index.get_project_page(project).packages if one.package_type == "wheel"]
    wheels = [one for one in wheels if "linux" in one.filename and platform.machine() in one.filename]
    return sorted(wheels, key=lambda one: parse_wheel_filename(one.filename)[1:3])


def release_of(wheel: DistributionPackage) -> Version:
    return parse_wheel_filename(wheel.filename)[1]


def torch_wheels(wanted: list[str]) -> list[DistributionPackage]:
    """Those for this Python: of the wanted releases, or else of all that are supported."""
    tag = f"-cp{sys.version_info.major}{sys.version_info.minor}-manylinux"
    wheels = [one for one in _wheels_of("torch") if tag in one.filename and release_of(one).release >= OLDEST_TORCH]
    wheels = [one for one in wheels if not release_of(one).is_prerelease]
    known = dict.fromkeys(str(release_of(one)) for one in wheels)
    if unknown := [release for release in wanted if release not in known]:
        sys.exit(f"There is no torch {unknown[0]} for this Python. Give TORCH some of: {' '.join(known)}")
    return [one for one in wheels if not wanted or str(release_of(one)) in wanted]


def fetch(wheel: DistributionPackage, patterns: tuple[str, ...], folder: Path) -> Path:
    """Unless an earlier build has. A folder gets its name only once it is whole."""
    if not folder.exists():
        partial = folder.with_name(folder.name + ".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        options = {"block_size": _BLOCK, "cache_type": "blockcache", "client_kwargs": {"trust_env": True}}
        remote = fsspec.filesystem("https", **options).open(wheel.url, block_size=_BLOCK, cache_type="blockcache")
        with remote, zipfile.ZipFile(remote) as archive:
            members = [one for one in archive.infolist() if any(fnmatch.fnmatch(one.filename, it) for it in patterns)]
            archive.extractall(partial, sorted(members, key=lambda member: member.header_offset))
        partial.rename(folder)
    return folder


def cuda_headers(version: str, cache: Path) -> list[Path]:
    """The runtime's, and the compiler's crt/, for a CUDA version such as 12.8."""
    is_12 = version.startswith("12.")
    projects = (
        ("nvidia-cuda-runtime-cu12", "nvidia-cuda-nvcc-cu12") if is_12 else ("nvidia-cuda-runtime", "nvidia-cuda-crt")
    )
    folders = []
    for project in projects:
        wheel = [one for one in _wheels_of(project) if str(release_of(one)).startswith(f"{version}.")][-1]
        folders += fetch(wheel, ("nvidia/*/include/*",), cache / wheel.filename).glob("nvidia/*/include")
    return folders
