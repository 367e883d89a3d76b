"""A compiler whose output runs on glibc 2.28, and with the C++ library of systems as old as that."""

from __future__ import annotations

import platform
import shutil
import subprocess
import sys
from pathlib import Path

PLATFORM = f"manylinux_2_28_{platform.machine()}"
_CONDA_PLATFORM = "linux-64" if platform.machine() == "x86_64" else "linux-aarch64"


def _install(folder: Path, *arguments: str) -> Path:
    if not (folder / "conda-meta").exists():
        if not shutil.which("micromamba"):
            sys.exit("`make wheel` gets its compiler from conda-forge with micromamba. Put micromamba on PATH.")
        command = ["micromamba", "create", "--quiet", "--yes", "--override-channels", "-c", "conda-forge", "-p"]
        subprocess.run([*command, str(folder), *arguments], check=True)
    return folder


class Compiler:
    def __init__(self, cache: Path) -> None:
        self._home = _install(cache / "compiler", f"gxx_{_CONDA_PLATFORM}=12", f"sysroot_{_CONDA_PLATFORM}=2.28")
        old = _install(cache / "old-libstdc++", "--no-deps", "libstdcxx-ng=8.5")
        for specs in self._home.glob("lib/gcc/*/*/specs"):  # it would write this folder's path into each library
            specs.unlink()
        # As in Red Hat's toolsets: what the old shared library has comes from there, and only the rest is copied in.
        self._libraries = cache / "link"
        self._libraries.mkdir(exist_ok=True)
        archive = next(self._home.rglob("libstdc++.a"))
        (self._libraries / "libstdc++.so").write_text(f'INPUT("{old}/lib/libstdc++.so.6" "{archive}")\n')
        self.link_flags = [f"-L{self._libraries}", "-Wl,--exclude-libs,libstdc++.a,--gc-sections,--as-needed", "-s"]
        # Nothing of torch's is needed to link, except that each library be asked for by its name.
        for name in "c10", "c10_cuda", "torch_cpu":
            empty = [
                "-shared",
                "-xc",
                "/dev/null",
                f"-Wl,-soname,lib{name}.so",
                "-o",
                f"{self._libraries}/lib{name}.so",
            ]
            subprocess.run([self.program("gcc"), *empty], check=True)

    def program(self, name: str) -> str:
        return str(self._home / "bin" / f"{platform.machine()}-conda-linux-gnu-{name}")
