"""`memprof doctor`"""

from __future__ import annotations

import os
import platform
import subprocess
import sys

from line_memprof.cli.arguments import Parser
from line_memprof.errors import MemprofError
from line_memprof.native import libraries, shipped
from line_memprof.native.build import build_all
from line_memprof.native.cache import cache_folder
from line_memprof.native.toolchain import find_compiler, find_cuda_headers, find_torch
from line_memprof.version import __version__


def main(argv: list[str]) -> int:
    Parser("memprof doctor", "Prepare the native parts, and check them on one allocation.").parse_args(argv)
    tracer = "sys.monitoring" if sys.version_info >= (3, 12) else "PyEval_SetTrace"
    _show("line_memprof", __version__)
    _show("Python", f"{platform.python_version()}, traced with {tracer}")
    torch = find_torch()
    _show("torch", f"{torch.version} in {torch.folder}")
    _show("cache", cache_folder())
    if torch.fingerprint in shipped.index() and build_all([libraries.ALLOCATOR_PROBE]) and shipped.folder_for(torch):
        _show("native parts", "prebuilt: they came compiled for this exact torch, so no compiler is needed")
    else:
        _show("native parts", f"compiled here, since {_why_not_shipped(torch.fingerprint)}")
        _show("compiler", " ".join(find_compiler(torch)))
        _show("CUDA headers", ", ".join(map(str, find_cuda_headers(torch))))
        build_all([libraries.ALLOCATOR_PROBE, libraries.OPERATOR_PROBE])
    _show("GPU trial", outcome := _trial())
    if outcome == "no GPU":
        build_all(libraries.ALL)  # here, where its progress is seen
        _show("dry-run trial", _trial("--pretend"))
    return 0


def _why_not_shipped(fingerprint: str) -> str:
    if not shipped.index():
        return "line_memprof was installed from source"
    if fingerprint in shipped.index():
        return "the prebuilt ones failed their check (`pip install --force-reinstall --no-deps` the wheel mends them)"
    return "the wheel has none for this build of torch"


def _show(subject: str, finding: object) -> None:
    print(f"{subject:<14}{finding}", flush=True)


def _trial(*options: str) -> str:
    """It runs in another folder, since the current one may be a checkout, which is not what was installed."""
    command = [sys.executable, "-m", "line_memprof.cli.known_allocation", *options]
    paths = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    environment = {**os.environ, "LINE_MEMPROF_CACHE": str(cache_folder()), "PYTHONPATH": os.pathsep.join(paths)}
    result = subprocess.run(command, env=environment, cwd=os.sep, capture_output=True, text=True)
    if result.returncode != 0:
        reason = (result.stderr.strip() or f"status {result.returncode}").splitlines()[-1]
        raise MemprofError(f"The trial allocation failed: {reason}")
    return result.stdout.strip()
