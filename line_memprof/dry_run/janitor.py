"""The process that stays outside a dry run's guard. It writes the few files that are to be real, starts the second
run with other stand-in values, and clears up.

If it is killed, the next `memprof` clears up in its place.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import functools
import json
import os
import shutil
import signal
import socket
import socketserver
import stat
import subprocess
import threading
import time
from pathlib import Path

from line_memprof.atomic import write_atomically
from line_memprof.data import places
from line_memprof.dry_run import hollow, scratch
from line_memprof.native import cache
from line_memprof.real_files import socket_address

_KEPT_SECONDS, _KEPT_BYTES = 7 * 24 * 3600, 10 * 10**9  # for the held-back files of all the runs that have ended
_POLL_SECONDS = 0.05
_MARK, _GONE = "\1", "\1gone"  # the targets of the shadow tree's own links: see csrc/dry_run/guard/view.cpp
_CHUNK = 1 << 20


class _Request(socketserver.StreamRequestHandler):
    """From `real_files.make_real`, whose answer is an errno, or from session/other_values.py."""

    server: Janitor

    def handle(self) -> None:
        request, error = json.loads(self.rfile.readline()), 0
        if "paths" not in request:
            self.wfile.write(self.server.run_again())
            return
        try:
            for path in request["paths"]:
                _make_real(self.server.shadow / path.lstrip(os.sep), Path(path), request["may_replace"])
        except OSError as failure:
            error = failure.errno or errno.EIO
        self.wfile.write(b"%d" % error)


class Janitor(socketserver.ThreadingUnixStreamServer):
    request_queue_size = 128  # ranks save together
    shadow: Path

    def __init__(self, folder: Path, second_run: tuple[str, ...]) -> None:
        self._command, self._folder = second_run, places.base_folder()
        self._second_run: subprocess.Popen[bytes] | None = None
        self._answer, self._lock = b"", threading.Lock()
        with socket_address(folder) as address:
            super().__init__(address, _Request)

    def start(self, folder: Path, trial: Path | None) -> None:
        """It becomes a grandchild in a session of its own, so the program neither waits for it nor signals it."""
        self.shadow = folder / scratch.SHADOW
        if child := os.fork():  # this process has no other threads yet
            with contextlib.suppress(ChildProcessError):  # SIGCHLD may be ignored
                os.waitpid(child, 0)
            return
        try:
            os.setsid()
            if not os.fork():
                self._detach()
                self._serve(folder, trial)
        finally:
            os._exit(0)

    def run_again(self) -> bytes:
        """Gives what that command prints. It runs once, however many ranks ask, and sees the real files."""
        with self._lock, contextlib.suppress(OSError):
            if self._command and self._second_run is None:
                self._second_run = subprocess.Popen(self._command, cwd=self._folder, stdout=subprocess.PIPE)
                self._answer = self._second_run.communicate()[0]
        return self._answer

    def _detach(self) -> None:
        # A scheduler signals all of a job's processes at once, and the program then needs this one to save its profile.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        os.chdir("/")
        # If the program was started with one of its streams closed, the socket has that stream's number.
        self.socket = socket.socket(fileno=fcntl.fcntl(self.socket.detach(), fcntl.F_DUPFD, 3))
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in range(3):
            os.dup2(nothing, descriptor)
        os.closerange(3, self.fileno())
        os.closerange(self.fileno() + 1, os.sysconf("SC_OPEN_MAX"))

    def _serve(self, folder: Path, trial: Path | None) -> None:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        while scratch.is_alive(folder.name) and not (trial and _is_orphan(trial)):
            time.sleep(_POLL_SECONDS)
        while trial and (_kill_processes_of(folder) or not _has_ended(folder)):
            time.sleep(_POLL_SECONDS)
        while not _has_ended(folder):  # a child may outlive the program
            time.sleep(10 * _POLL_SECONDS)
        if self._second_run:
            self._second_run.kill()
        self.server_close()  # waits for a file that is being written
        if trial:
            with contextlib.suppress(OSError):  # the trial's folder may be gone
                self.shadow.rename(trial / scratch.WRITTEN)
        _clear(folder, keeps_files=trial is None)
        clear_abandoned_runs()
        _limit_held_back_files()


def _make_real(stored: Path, real: Path, may_replace: bool) -> None:
    if not os.path.lexists(stored) or (os.path.lexists(real) and not may_replace):
        return
    if hollow.is_hollow(stored):
        return
    mode = stored.lstat().st_mode
    target = os.readlink(stored) if stat.S_ISLNK(mode) else None
    if target == _GONE and may_replace:
        real.unlink(missing_ok=True)
    elif stat.S_ISREG(mode):
        real.parent.mkdir(parents=True, exist_ok=True)
        with open(stored, "rb") as file:
            write_atomically(real, iter(functools.partial(file.read, _CHUNK), b""), stat.S_IMODE(mode))
    elif target and not target.startswith(_MARK):
        real.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):  # another rank has downloaded the same file
            real.symlink_to(target)
    else:
        return
    stored.unlink(missing_ok=True)


def _is_orphan(trial: Path) -> bool:
    """A trial's folder is named after the `fit` or `advise` that waits for it."""
    return not scratch.is_alive(trial.name.removeprefix(scratch.TRIAL_PREFIX).rpartition("-")[0])


def _kill_processes_of(folder: Path) -> bool:
    """Gives whether there were any. Each has the run's file `alive` mapped, even if it has left its process group."""
    processes = [int(folder.name.rpartition("-")[2])] * scratch.is_alive(folder.name)
    for mappings in Path("/proc").glob("[0-9]*/maps"):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            if os.fsencode(folder / "alive") in mappings.read_bytes():
                processes.append(int(mappings.parent.name))
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)
    return bool(processes)


def _has_ended(folder: Path) -> bool:
    """The run's processes share a lock on `alive`, which they let go of while they call exec."""
    try:
        with open(folder / "alive", "rb+") as alive:
            fcntl.flock(alive, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except FileNotFoundError:
        return True
    return not scratch.is_alive(folder.name)


def _clear(folder: Path, *, keeps_files: bool) -> None:
    """Leaves only what a user might want to read: the files that the program wrote."""
    for part in folder.iterdir():
        if part.name not in ("alive", scratch.SHADOW if keeps_files else None):
            _remove(part)
    for parent, folders, files in os.walk(folder / scratch.SHADOW, topdown=False):
        for path in (Path(parent, name) for name in folders + files):
            is_bytecode = path.suffix == ".pyc" and path.parent.name == "__pycache__" and path.is_file()
            is_mark = not path.exists()  # a link to nothing
            if is_bytecode or is_mark or path.is_socket() or hollow.is_hollow(path):
                path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # it is not empty
            os.rmdir(parent)
    (folder / "alive").unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        folder.rmdir()


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)  # another process may be clearing it too
    else:
        path.unlink(missing_ok=True)


def _runs_of_this_machine() -> list[Path]:
    all_runs = scratch.all_runs()
    is_ours = all_runs.exists() and cache.is_private(all_runs)
    return list(all_runs.glob(f"{os.uname().nodename}-*")) if is_ours else []


def _limit_held_back_files() -> None:
    """The newest run's files always stay, since the user has just been told where they are."""
    total = 0
    with contextlib.suppress(FileNotFoundError):  # another janitor is doing the same
        ended = [folder for folder in _runs_of_this_machine() if not (folder / "alive").exists()]
        for newer_runs, folder in enumerate(sorted(ended, key=os.path.getmtime, reverse=True)):
            total += sum(512 * path.lstat().st_blocks for path in folder.rglob("*"))
            if newer_runs and (total > _KEPT_BYTES or time.time() - folder.stat().st_mtime > _KEPT_SECONDS):
                _remove(folder)


def clear_abandoned_runs() -> None:
    """Finishes the work of janitors, and of `fit` and `advise`, that were killed."""
    for folder in _runs_of_this_machine():
        with contextlib.suppress(OSError):  # another process is clearing it
            if (folder / "alive").exists() and _has_ended(folder):
                _clear(folder, keeps_files=True)
    for trial in cache.temporary_folder().glob(f"{scratch.TRIAL_PREFIX}{os.uname().nodename}-*"):
        with contextlib.suppress(OSError):
            if cache.is_private(trial) and _is_orphan(trial):
                _remove(trial)
