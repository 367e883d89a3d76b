"""The environment in which a process, and its children, see pretend GPUs."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn

from line_memprof import real_files
from line_memprof.dry_run import CARD_VARIABLE, NETWORK_VARIABLE, bytecode, guard, janitor, mishaps, scratch, trackers
from line_memprof.dry_run.cards import H100, Card
from line_memprof.engines import vllm
from line_memprof.inheritance import reach_children
from line_memprof.native import libraries
from line_memprof.native.build import build, build_all
from line_memprof.native.cache import cache_folder

EDITED = "edited"  # in a trial's folder: the files that it sees in place of the real ones, by their whole paths
_COMPILER_CACHES = {"TORCHINDUCTOR_CACHE_DIR": "inductor", "TRITON_CACHE_DIR": "triton", vllm.CACHE_VARIABLE: "vllm"}
# What a child is given again if it is started without them. In the lists of paths, ours has to come first.
_INHERITED = (CARD_VARIABLE, "LINE_MEMPROF_SMALL_OPS", "TRITON_LIBCUDA_PATH")
_SEARCHES = ("LD_PRELOAD", "LD_LIBRARY_PATH", "PYTHONPATH")


def environment(card: Card = H100, count: int = 1) -> dict[str, str]:
    """The pretend GPUs alone, for code of our own that saves nothing. A user's program goes through `start`."""
    description = card.to_environment(count)
    built = build_all(libraries.ALL)  # the probes too, which the run is about to need
    runtime, small_ops = built[libraries.RUNTIME], built[libraries.SMALL_OPS]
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
    if CARD_VARIABLE not in os.environ:
        # Autotuners save their choices, and those made from pretend timings must not reach a real run.
        result |= {variable: str(_own_cache() / name) for variable, name in _COMPILER_CACHES.items()}
    reach_children(result)
    return result


def variables_of_trial(folder: Path) -> dict[str, str]:
    """Inductor starts afresh in each, since its autotuning takes memory and trials are compared with each other."""
    return {mishaps.TRIAL_VARIABLE: str(folder), "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor")}


def _own_cache() -> Path:
    """What dry runs compile is kept there, where no real run looks."""
    return cache_folder() / "dry-run"


def start(command: list[str], variables: dict[str, str], wanted: guard.Guard) -> NoReturn:
    """Replaces this process by the command, in an `environment`, with its files and its network guarded."""
    if real_files.scratch_folder:
        guard.check_within_current_run(wanted)
    else:
        variables = variables | _begin_run(variables, wanted)
    os.execvpe(command[0], command, variables)


def _begin_run(variables: dict[str, str], wanted: guard.Guard) -> dict[str, str]:
    """Gives the variables to add."""
    runtime = ctypes.CDLL(str(build(libraries.RUNTIME)))
    with contextlib.suppress(OSError):  # in a cache that cannot be written, runs compile each time
        _own_cache().mkdir(exist_ok=True)
    added = {variable: str(_own_cache() / name) for variable, name in _COMPILER_CACHES.items()}
    added[bytecode.CACHE_VARIABLE] = str(_own_cache() / "bytecode")
    added |= {NETWORK_VARIABLE: "1"} if wanted.allows_network else trackers.VARIABLES
    added |= vllm.VARIABLES
    added |= variables_of_trial(wanted.trial) if wanted.trial else {}
    inherited = {name: variables[name] for name in _INHERITED if name in variables} | added
    searches = {name: variables[name].partition(os.pathsep)[0] for name in _SEARCHES}
    folder = guard.begin(wanted, _own_cache(), inherited, searches)
    if wanted.trial and (wanted.trial / EDITED).exists():
        shutil.copytree(wanted.trial / EDITED, folder / scratch.SHADOW, dirs_exist_ok=True)
    runtime.line_memprof_confine(os.fsencode(folder))
    return added | {real_files.SCRATCH_VARIABLE: str(folder)}


if __name__ == "__main__":  # Python on a pretend GPU with no profiler, for programs that bring their own
    janitor.clear_abandoned_runs()
    start([sys.executable, *sys.argv[1:]], environment(), guard.Guard())
