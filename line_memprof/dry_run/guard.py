"""Begins a run: says what its guard lets through, and makes the scratch folder in which the guard finds that."""

from __future__ import annotations

import os
import shutil
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path

from line_memprof.dry_run import janitor, scratch
from line_memprof.errors import MemprofError
from line_memprof.native import cache
from line_memprof.real_files import SCRATCH_VARIABLE


@dataclass(frozen=True)
class Guard:
    keep: tuple[str, ...] = ()  # paths at and below which changes are real
    allows_network: bool = False
    launcher: int | None = None  # a process outside the run. Those that name the same one share their files and cards
    trial: Path | None = None  # the folder in which `fit` or `advise` expects this run's outcome
    second_run: tuple[str, ...] = ()  # the command that runs the job again with other stand-in values


def begin(guard: Guard, own_cache: Path, variables: dict[str, str], searches: dict[str, str]) -> Path:
    """Makes the run's folder, or joins it if a sibling has made it.

    Each of the run's processes is to have `variables`, and `searches` first in those lists of paths.
    """
    all_runs = scratch.all_runs()
    folder = all_runs / str(scratch.identity_of(guard.launcher or os.getpid()))
    ours = [os.path.realpath(path) for path in (own_cache, guard.trial) if path]
    settings = [*_users_settings(guard), *(f"K{path}" for path in ours), *(f"W{path}" for path in ours)]
    # The program may make a kept path, or remove it and make it again, and that takes a right to the folder above.
    settings += [f"W{_existing_folder_above(path)}" for path in guard.keep]
    settings += [f"L{address}" for address in _launchers_addresses(guard.launcher)]
    settings += [f"V{name}={value}" for name, value in {**variables, SCRATCH_VARIABLE: folder}.items()]
    settings += [f"S{name}={value}" for name, value in searches.items()]
    try:
        all_runs.mkdir(mode=0o700, exist_ok=True)
        if not cache.is_private(all_runs):
            raise PermissionError(0, "others can write there")
        draft = Path(tempfile.mkdtemp(dir=all_runs))
        _furnish(draft, settings)
        (draft / "alive").touch()
        with janitor.Janitor(
            draft, guard.second_run
        ) as new_janitor:  # it listens before any sibling can find the folder
            try:
                draft.rename(folder)
            except OSError:
                shutil.rmtree(draft)
            else:
                new_janitor.start(folder, guard.trial)
        if not guard.trial:
            (folder / "leaders" / str(os.getpid())).touch()  # the last of these says what was held back
    except OSError as error:
        raise MemprofError(
            f"Cannot make the dry run's scratch folder in {all_runs}: {error.strerror}. "
            "Set TMPDIR to a folder of your own."
        ) from error
    return folder


def _furnish(folder: Path, settings: list[str]) -> None:
    for name in scratch.SHADOW, "leaders", "sockets", "refused", "records":
        (folder / name).mkdir(parents=True)
    (folder / "settings").write_bytes(b"".join(os.fsencode(setting) + b"\0" for setting in settings))


def _settings_of(folder: Path) -> list[str]:
    return os.fsdecode((folder / "settings").read_bytes()).split("\0")


def variables_of(folder: Path) -> dict[str, str]:
    pairs = (setting[1:].partition("=") for setting in _settings_of(folder) if setting.startswith("V"))
    return {name: value for name, _, value in pairs}


def begin_forked(parent: Path, folder: Path, variables: dict[str, str], socket_file: Path) -> None:
    """Makes the folder of a run that is forked from another. It has files of its own, and the other's janitor."""
    replaced = tuple(f"V{name}=" for name in variables)
    settings = [setting for setting in _settings_of(parent) if setting and not setting.startswith(replaced)]
    reachable = f"L{socket_file}", f"L{parent / 'janitor'}"
    _furnish(folder, [*settings, *(f"V{name}={value}" for name, value in variables.items()), *reachable])
    shutil.copytree(parent / scratch.SHADOW, folder / scratch.SHADOW, symlinks=True, dirs_exist_ok=True)
    for name in "alive", "janitor":
        (folder / name).symlink_to(parent / name)


def check_within_current_run(guard: Guard) -> None:
    """A dry run inside another is part of it, so it cannot be allowed more."""
    if not set(_users_settings(guard)) <= set(_settings_of(scratch.current())):
        raise MemprofError("This is inside another dry run. Give --keep and --allow-network to that one too.")


def _users_settings(guard: Guard) -> list[str]:
    """Each begins with a letter that names it, for csrc/dry_run/guard/run.cpp."""
    return [f"K{os.path.realpath(path).rstrip(os.sep)}" for path in guard.keep] + ["N"] * guard.allows_network


def _existing_folder_above(path: str) -> Path:
    return next((folder for folder in Path(os.path.realpath(path)).parents if folder.exists()), Path(os.sep))


def _launchers_addresses(launcher: int | None) -> set[str]:
    """Where the launcher listens, and where it has told its ranks to meet."""
    addresses = set()
    if {"RANK", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        try:
            found = socket.getaddrinfo(os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"])
        except OSError:
            found = []  # the program will say so itself
        addresses |= {f"{address[0]}:{address[1]!s}" for *_, address in found}
    if launcher is not None:
        import psutil

        try:
            sockets = psutil.Process(launcher).net_connections("all")
        except psutil.Error:
            sockets = []  # another user's, as Slurm's daemon is
        for local in (one.laddr for one in sockets if one.laddr and not one.raddr):
            if isinstance(local, tuple):
                addresses.add(f"{'*' if local.ip in ('0.0.0.0', '::') else local.ip}:{local.port}")
            else:
                addresses.add(local)  # a Unix socket's path
    return addresses
