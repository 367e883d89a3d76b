"""Jupyter under `--dry-run`: the server is real, so its editor really saves. Its kernels are dry runs.

Run as a module, this is the start of one kernel.
"""

from __future__ import annotations

import dataclasses
import json
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from line_memprof import patches
from line_memprof.dry_run import launch
from line_memprof.dry_run.cards import Card
from line_memprof.dry_run.guard import Guard

# The module behind each of `jupyter`'s subcommands that starts a server.
_SERVERS = {"lab": "jupyterlab", "notebook": "notebook", "nbclassic": "nbclassic", "server": "jupyter_server"}


def server_of(target: str, arguments: list[str]) -> tuple[str, list[str]] | None:
    """The module of the server that a module or command starts, and its arguments."""
    name = os.path.basename(target)
    if name == "jupyter" and arguments:
        name, arguments = f"jupyter-{arguments[0]}", arguments[1:]
    module = _SERVERS.get(name.removeprefix("jupyter-"), name) if name.startswith("jupyter-") else name
    return (module, arguments) if module in _SERVERS.values() else None


def dry_run_kernels(card: Card, count: int, variables: dict[str, str], guard: Guard) -> None:
    """For the server's process. Its kernels are one run, so they share their cards and see each other's files."""
    launch.environment(card, count)  # compiles now, since Jupyter gives up on a kernel that is slow to start
    settings = json.dumps([dataclasses.asdict(card), count, variables, guard.keep, guard.allows_network, os.getpid()])

    def launch_kernel(start: Callable[..., Any], provisioner: object, cmd: list[str], **options: Any) -> Any:
        return start(provisioner, [sys.executable, "-m", __name__, settings, *cmd], **options)

    patches.KERNEL_LAUNCH.wrap(launch_kernel)


def _start_kernel(settings: str, *command: str) -> NoReturn:
    card, count, variables, keep, allows_network, server = json.loads(settings)
    environment = launch.environment(Card(**card), count) | variables
    launch.start(list(command), environment, Guard(tuple(keep), allows_network, launcher=server))


if __name__ == "__main__":
    _start_kernel(*sys.argv[1:])
