"""Which rank of a job this process is, from the variables that launchers set."""

from __future__ import annotations

import math
import os
import sys

from line_memprof.dry_run import PEERS_VARIABLE

# Each launcher's variables for the rank and for the number of ranks. One that may run inside another comes before it.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_RANKS_WITH_NO_SIZE = ("PALS_RANKID", "PMIX_RANK")
_LOCAL_RANKS = {
    "LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PALS_LOCAL_RANKID",
}
_RESTART_COUNTS = ("SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT")

Variables = dict[str, str]


def variables() -> Variables:
    if PEERS_VARIABLE in os.environ:  # this process is the whole job
        return {}
    names = ["LOCAL_RANK", *_RANKS_WITH_NO_SIZE, *(name for launcher in _LAUNCHERS for name in launcher)]
    return {name: os.environ[name] for name in names if os.environ.get(name, "").isdecimal()}


def launcher_rank(inherited: Variables | None = None) -> str | None:
    """`inherited` is what the profiled parent had. A rank's own children inherit its number, and are no ranks."""
    own, inherited = variables(), inherited or {}
    sizes = {}
    for rank, size in _LAUNCHERS:
        is_new = any(own.get(name) != inherited.get(name) for name in (rank, size, *["LOCAL_RANK"] * (rank == "RANK")))
        if rank in own and is_new and (rank == "RANK" or int(own.get(size, 1)) > 1):
            sizes[rank] = int(own[size]) if size in own else math.inf
    is_alone = any(own.get(size) == "1" for _, size in _LAUNCHERS[1:-1])
    unsized = [
        rank for rank in _RANKS_WITH_NO_SIZE if rank in own and own[rank] != inherited.get(rank) and not is_alone
    ]
    # These run inside Slurm, and outside the others. Slurm also sets PMIX_RANK itself, to its own number.
    if unsized and sizes.keys() <= {"SLURM_PROCID"} and (sizes or own[unsized[0]] != own.get("SLURM_PROCID")):
        return own[unsized[0]]
    # Under `srun` around `mpirun`, a node's ranks share one Slurm number. The launcher with the most tells them apart.
    return own[max(sizes, key=lambda rank: sizes[rank])] if sizes else None


def is_launchers_child() -> bool:
    """RANK alone does not say so: a cluster may set it for a whole shell."""
    has_local_rank = not _LOCAL_RANKS.isdisjoint(os.environ)
    return launcher_rank() is not None and (has_local_rank or int(variables().get("SLURM_STEP_NUM_TASKS", 1)) > 1)


def lightning_rank(is_child: bool) -> str | None:
    """Lightning's first rank starts the others itself, and sets no RANK in any of them."""
    marker = getattr(sys.modules.get("lightning_utilities.core.rank_zero"), "rank_zero_only", None)
    is_one_of_several = "LOCAL_RANK" in os.environ and (is_child or int(variables().get("WORLD_SIZE", 1)) > 1)
    rank = getattr(marker, "rank", None) if is_one_of_several else None
    return str(rank) if isinstance(rank, int) else None


def restart_tag() -> str:
    """A new attempt must not overwrite the profile of the one that failed."""
    counts = [int(count) if (count := os.environ.get(name, "")).isdecimal() else 0 for name in _RESTART_COUNTS]
    requeues, restarts = counts
    return f".requeue{requeues}" * bool(requeues) + f".restart{restarts}" * bool(restarts)
