"""Compiles libraries, with all their source files side by side."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from line_memprof.errors import MemprofError
from line_memprof.native.libraries import Library

# Structures are often filled in part on purpose, and the spelling that every torch accepts may be a deprecated one.
WARNINGS = ("-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Wno-deprecated-declarations")
# NDEBUG is as in torch's own build: it changes the layout of some of its classes.
_ALWAYS = ("-std=c++20", "-fPIC", "-fvisibility=hidden", "-pthread", "-DNDEBUG", *WARNINGS)
_MOST_AT_ONCE = 6  # a file with torch's headers takes a gigabyte


@dataclass(frozen=True)
class Recipe:
    compiler: Sequence[str]
    compile_flags: Sequence[str]
    link_flags: Sequence[str]  # where torch's libraries are


def compile_all(targets: Mapping[Library, Path], recipe: Recipe, report: Callable[[int, int], None]) -> None:
    """Each target gets a build.log beside it. `report` is given how many files are done, and of how many."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE)) as pool,
    ):
        objects = {
            library: {source: f"{scratch}/{library.filename}-{at}.o" for at, source in enumerate(library.sources)}
            for library in targets
        }
        compiling = {
            library: [pool.submit(_run, recipe, library, "-c", str(source), "-o", out) for source, out in own.items()]
            for library, own in objects.items()
        }
        everything = [job for jobs in compiling.values() for job in jobs]
        for done, _ in enumerate(as_completed(everything), start=1):
            report(done, len(everything))
        for library, target in targets.items():
            results = [job.result() for job in compiling[library]]
            if not any(result.returncode for result in results):
                torchs = [*recipe.link_flags, *(f"-l{name}" for name in library.torch_libraries)] * bool(
                    library.torch_libraries
                )
                results.append(
                    _run(recipe, library, "-shared", *objects[library].values(), "-o", str(target), "-ldl", *torchs)
                )
            _check(library, results, target.with_name("build.log"))


def _run(recipe: Recipe, library: Library, *arguments: str) -> subprocess.CompletedProcess[str]:
    flags = [flag for flag in library.flags if "-c" not in arguments or not flag.startswith("-Wl,")]
    command = [*recipe.compiler, *_ALWAYS, *flags, *recipe.compile_flags, *arguments]
    encoding = sys.getfilesystemencoding()
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, encoding=encoding, errors="replace")


def _check(library: Library, results: list[subprocess.CompletedProcess[str]], log: Path) -> None:
    text = "".join(f"{' '.join(result.args)}\n{result.stdout}{result.stderr}" for result in results)
    log.write_text(text, errors="replace")
    if any(result.returncode for result in results):
        raise MemprofError(f"Compiling {library.title} failed; the compiler's output is in {log}. {_remedy(text)}")


def _remedy(errors: str) -> str:
    # A header of C++20's own, such as <span>, has no suffix.
    if missing := re.search(r"fatal error: '?([^:' ]+\.\w+)'?(?:: No such file| file not found)", errors):
        return f"The header {missing[1]} was not found. Install the package that has it, or add its folder to CPATH."
    return "It needs g++ 11 or later, or another C++20 compiler: install one, or name it in CXX."
