"""The files of a watched job: finding them, reading new saves, and asking for one."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from line_memprof.api.results import load_stats
from line_memprof.data import records
from line_memprof.errors import MemprofError
from line_memprof.session import outputs
from line_memprof.watching.process import Process


class WatchedJob:
    """`paths` are processes' files, or a job's output or a recorder's folder, which stand for all its processes."""

    def __init__(self, paths: list[str]) -> None:
        self._folders = [os.path.abspath(path) for path in paths if os.path.isdir(path)]
        self._paths = [
            os.path.abspath(os.path.join(path, records.JOB) if os.path.isdir(path) else path) for path in paths
        ]
        self._stamps: dict[str, tuple[int, int, int]] = {}
        self._known: dict[str, Process] = {}
        self._leftovers: set[str] = set()  # files that have not changed since the first look
        self._has_looked = False
        self._requests = {Path(one) for one in map(outputs.request_file, self._paths) if one}
        self.has_saved = False

    def ask(self) -> None:
        for request in self._requests:
            with contextlib.suppress(OSError):  # someone else's job can still be followed, if it saves by itself
                request.touch()

    def close(self) -> None:
        for request in self._requests:
            with contextlib.suppress(OSError):
                if request.stat().st_size == 0:  # else it is someone's own file
                    request.unlink()

    def look(self) -> bool:
        """Whether anything was saved since the last look."""
        for process in self._known.values():
            process.look_for_process()
        paths = {one for path in self._paths for one in (path, *outputs.siblings(path)) if os.path.exists(one)}
        paths |= {path for folder in self._folders if os.path.isdir(folder) for path in records.profiles_in(folder)}
        saved = {path for path in paths if self._read_if_changed(path)}
        self._known = {path: process for path, process in self._known.items() if path in paths} or self._known
        self._leftovers = self._leftovers - saved if self._has_looked else saved
        self.has_saved |= self._has_looked and bool(saved)
        self._has_looked = True
        return bool(saved)

    def _read_if_changed(self, path: str) -> bool:
        try:
            status = os.stat(path)
            if self._stamps.get(path) == (stamp := (status.st_ino, status.st_mtime_ns, status.st_size)):
                return False
            profile = load_stats(path)
        except FileNotFoundError:  # its process has just learnt its rank, and saves under another name
            return False
        except OSError as error:
            raise MemprofError(f"Cannot read {path}: {error.strerror}. Give a file saved by `memprof`.") from None
        self._stamps[path] = stamp
        if (run := profile.document.get("run")) is None:
            if path in self._paths:
                raise MemprofError(f"{path} does not say which job saved it. Show it with `memprof view`.")
            return False
        known = self._known.get(path)
        if known and (known.run["id"], known.run["pid"]) == (run["id"], run["pid"]):
            known.update(profile, run)
        else:
            self._known[path] = Process(profile, run)
        return True

    @property
    def processes(self) -> dict[str, Process]:
        """By path. A launcher that uses no CUDA is left out, and so are the files of earlier runs."""
        current = {one.run["id"] for path, one in self._known.items() if path not in self._leftovers}
        if not current and self._known:
            current = {max(self._known.values(), key=lambda one: one.saved_at).run["id"]}
        found = {
            path: one
            for path, one in self._known.items()
            if one.run["id"] in current or one.state(None) not in ("ended", "gone")
        }
        return {path: one for path, one in found.items() if one.profile.document["devices"]} or found
