"""The environment in which a process, and its children, see pretend GPUs."""

from __future__ import annotations

import contextlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from line_memprof.boot import reach_children
from line_memprof.dry_run import CARD_VARIABLE, START_VARIABLE, is_active
from line_memprof.dry_run.cards import H100, Card
from line_memprof.native.build import Library, build, cache_folder

RUNTIME = Library(
    "the dry run's CUDA runtime", "libcuda.so.1", "dry_run/*.cpp", flags=("-O1", "-Wl,-soname,libcuda.so.1")
)
SMALL_OPS = Library(
    "the dry run's operators",
    "small_ops.so",
    "dry_run/operators/*.cpp",
    ("c10", "torch_cpu"),
    ("-O1", "-fno-access-control"),
)


def environment(card: Card = H100, count: int = 1) -> dict[str, str]:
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
    result.pop(START_VARIABLE, None)
    if not is_active():
        # Autotuners save their choices, and those made from pretend timings must not reach a real run.
        for variable, name in (("TORCHINDUCTOR_CACHE_DIR", "inductor"), ("TRITON_CACHE_DIR", "triton")):
            result[variable] = os.path.join(os.environ.get(variable) or cache_folder() / name, "dry-run")
    reach_children(result)
    return result


if __name__ == "__main__":  # Python on a pretend GPU with no profiler, for programs that bring their own
    os.execve(sys.executable, [sys.executable, *sys.argv[1:]], environment())
