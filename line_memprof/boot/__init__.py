"""Gets line_memprof into child processes, through the `sitecustomize` in this folder, and into recorded ones."""

from __future__ import annotations

import os
import sys
from types import ModuleType

from line_memprof import origins
from line_memprof.import_hook import when_imported
from line_memprof.inheritance import RECORD_VARIABLE, RUN_VARIABLE


def start() -> None:
    from line_memprof import dry_run

    if dry_run.is_active():
        from line_memprof.dry_run import inside

        _hand_to_fork_server()
        inside.install()
    if RUN_VARIABLE in os.environ:
        from line_memprof.session.decorator import profile
        from line_memprof.session.session import Session
        from line_memprof.session.settings import Settings

        if Settings.from_json(os.environ[RUN_VARIABLE]).abridges:
            _restart_script()
        Session.from_environment(profile)


def record_once_torch_loads() -> None:
    """line_memprof_record.pth calls it. Most of an environment's processes never load torch, and are left alone."""
    folder = os.path.abspath(os.path.expanduser(os.environ[RECORD_VARIABLE]))
    os.environ[RECORD_VARIABLE] = folder  # a child may start in another folder

    def record(torch: ModuleType) -> None:
        if torch.version.cuda is not None and RUN_VARIABLE not in os.environ:  # else `memprof` profiles it already
            from line_memprof.session import recorder

            recorder.start(folder)

    when_imported("torch", record)


def _interpreter_options() -> list[str]:
    return sys.orig_argv[1 : -len(sys.argv)]


def _hand_to_fork_server() -> None:
    """A launcher's script need not import its libraries again. This process then only passes on how that ended."""
    from line_memprof.dry_run import forks

    is_plain_script = sys.argv[0].endswith(".py") and set(_interpreter_options()) <= {"-u"}
    folder, _, prefix = os.environ.get(forks.SERVER_VARIABLE, "").partition(os.pathsep)
    if not (is_plain_script and prefix == sys.prefix and RUN_VARIABLE in os.environ and os.path.isfile(sys.argv[0])):
        return
    request = forks.Request(sys.argv, dict(os.environ), os.getcwd(), sys.path)
    status = forks.wait(forks.start(folder, request, (0, 1, 2)))
    os._exit(1 if status is None else 128 - status if status < 0 else status)


def _restart_script() -> None:
    """Python compiles its main script where we cannot reach, so that is handed to a module of ours."""
    if os.path.isfile(sys.argv[0]) and origins.is_users(sys.argv[0]):
        command = [sys.executable, *_interpreter_options(), "-m", "line_memprof.cli.child_script", *sys.argv]
        os.execv(sys.executable, command)
