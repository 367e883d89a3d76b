"""Imports a job's libraries once, and then forks a process for each trial, and for each script that a trial starts.

It is a dry run of its own, whose standard input is the listening socket. planning/runner.py starts it.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import select
import signal
import socket
import sys
from pathlib import Path
from typing import NoReturn

from line_memprof import real_files
from line_memprof.abridging import instrumenting
from line_memprof.cli import child_script, main, run
from line_memprof.dry_run import forks, mishaps, preloading, runtime
from line_memprof.session.decorator import profile
from line_memprof.session.session import Session

_POLL_SECONDS = 0.02


def serve(listener: socket.socket) -> forks.Request:
    """It returns only in a forked process."""
    with listener.accept()[0] as first:  # it only waits for the server to be ready
        first.sendall(b"0")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection, _ = listener.accept()
        if os.fork():
            connection.close()
            continue
        listener.close()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        request = forks.receive(connection)
        if child := os.fork():
            _watch(child, connection)
        os.setsid()
        connection.close()
        return request


def _watch(child: int, connection: socket.socket) -> NoReturn:
    """Reports its status, or kills it if the asking process goes first. Whatever it leaves running is ended too."""
    try:
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            if select.select([connection], [], [], _POLL_SECONDS)[0]:
                os.kill(child, signal.SIGKILL)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        connection.sendall(b"%d" % os.waitstatus_to_exitcode(ended[1]))
    finally:
        os._exit(0)


def _join_trial(request: forks.Request, environment: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(environment | request.environment)
    real_files.scratch_folder = os.environ[real_files.SCRATCH_VARIABLE]
    mishaps.trial_folder = os.environ[mishaps.TRIAL_VARIABLE]
    runtime().line_memprof_join_run()
    runtime().line_memprof_read_card_again()
    os.chdir(request.folder)


def _run(request: forks.Request) -> int:
    if request.import_path is None:
        return main.main(request.arguments)
    sys.argv, sys.path[1:] = list(request.arguments), request.import_path
    Session.from_environment(profile)
    child_script.run(request.arguments)
    return 0


def _exit_at_once(status: list[int]) -> None:
    """Tearing the libraries down would take as long as a small trial."""
    with contextlib.suppress(OSError, ValueError, AttributeError):  # the program has closed or replaced them
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status[0])


def _become_trial() -> forks.Request:
    arguments = run.make_parser().parse_args()
    run.enter_dry_run(arguments, sys.argv[1:])
    listener, own_environment = socket.socket(fileno=os.dup(0)), dict(os.environ)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if not arguments.steps:
        instrumenting.install()
    set_by_libraries = preloading.preload(Path(arguments.program[0]), arguments.trial)
    if not preloading.is_fit_to_fork():
        os._exit(1)
    request = serve(listener)
    _join_trial(request, (own_environment if request.import_path is None else {}) | set_by_libraries)
    return request


if __name__ == "__main__":
    request = _become_trial()
    status = [1]
    atexit.register(_exit_at_once, status)
    try:
        status[0] = _run(request)
    except SystemExit as ending:
        status[0] = ending.code if isinstance(ending.code, int) else int(ending.code is not None)
        raise
