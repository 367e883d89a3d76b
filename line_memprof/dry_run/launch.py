"""The environment in which a process, and its children, see pretend GPUs."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

from line_memprof.dry_run import CARD_VARIABLE, SCRATCH_VARIABLE, is_active, scratch
from line_memprof.dry_run.cards import H100, Card
from line_memprof.errors import MemprofError
from line_memprof.inheritance import reach_children
from line_memprof.native.build import ALLOCATOR_PROBE, OPERATOR_PROBE, Library, build, cache_folder

RUNTIME = Library(
    "the dry run's CUDA runtime",
    "libcuda.so.1",
    ("dry_run/*.cpp", "dry_run/files/*.cpp"),
    flags=("-O1", "-Wl,-soname,libcuda.so.1"),
)
SMALL_OPS = Library(
    "the dry run's operators",
    "small_ops.so",
    ("dry_run/operators/*.cpp",),
    ("c10", "torch_cpu"),
    ("-O1", "-fno-access-control"),
)
EDITED = "edited"
_COMPILER_CACHES = {"TORCHINDUCTOR_CACHE_DIR": "inductor", "TRITON_CACHE_DIR": "triton"}


def environment(card: Card = H100, count: int = 1) -> dict[str, str]:
    """The pretend GPUs alone, for code of our own that saves nothing. A user's program goes through `start`."""
    description = card.to_environment(count)
    with ThreadPoolExecutor() as pool:
        runtime, small_ops = pool.map(build, (RUNTIME, SMALL_OPS))
    for alias in ("libnvidia-ml.so.1", "libcuda.so"):
        with contextlib.suppress(FileExistsError):
            runtime.with_name(alias).symlink_to(runtime.name)

    def first_in(variable: str, value: object) -> str:
        return os.pathsep.join(filter(None, (str(value), os.environ.get(variable))))

    result = {
        **os.environ,
        CARD_VARIABLE: description,
        "LINE_MEMPROF_SMALL_OPS": str(small_ops),
        # By name, because LD_PRELOAD cannot hold a path with a space.
        "LD_PRELOAD": first_in("LD_PRELOAD", runtime.name),
        "LD_LIBRARY_PATH": first_in("LD_LIBRARY_PATH", runtime.parent),
        "TRITON_LIBCUDA_PATH": str(runtime.parent),
    }
    result.pop("CUDA_VISIBLE_DEVICES", None)  # it speaks of the real ones
    if not is_active():
        # Autotuners save their choices, and those made from pretend timings must not reach a real run.
        for variable, name in _COMPILER_CACHES.items():
            result[variable] = os.path.join(os.environ.get(variable) or cache_folder() / name, "dry-run")
    reach_children(result)
    return result


def start(
    arguments: list[str],
    variables: dict[str, str],
    *,
    owner: int | None = None,
    strict: bool = False,
    trial: Path | None = None,
) -> NoReturn:
    """Replaces this process by Python with these arguments, in an `environment`, with its files guarded.

    Processes that name the same `owner` share their files and cards, and so does a dry run inside another.
    A `strict` run changes nothing at all outside its scratch folder. A `trial` is a strict run that may also write in
    that folder. It sees the files under `EDITED` there in place of the real ones, by their whole paths.
    """
    strict = strict or trial is not None
    if SCRATCH_VARIABLE not in variables:
        caches = [] if strict else [variables[name] for name in _COMPILER_CACHES if name in variables]
        folder = scratch.begin(owner or os.getpid(), build(RUNTIME), [str(trial)] if trial else caches, strict=strict)
        if trial and (trial / EDITED).exists():
            shutil.copytree(trial / EDITED, folder / "shadow")
        variables = {**variables, SCRATCH_VARIABLE: str(folder)}
        if strict:
            # Compilers load the libraries that they have just written, and the loader sees real files only.
            for probe in ALLOCATOR_PROBE, OPERATOR_PROBE:
                build(probe)
            builders = {**_COMPILER_CACHES, "TORCH_EXTENSIONS_DIR": "extensions", "TMPDIR": ""}
            variables |= {name: str(folder / "tmp" / part) for name, part in builders.items()}
    elif strict:
        raise MemprofError("This command cannot run inside a dry run. Start it directly.")
    os.execve(sys.executable, [sys.executable, *arguments], variables)


if __name__ == "__main__":  # Python on a pretend GPU with no profiler, for programs that bring their own
    scratch.clear_abandoned_runs()
    start(sys.argv[1:], environment())
