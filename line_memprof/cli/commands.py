"""What `memprof` does with an installed command, such as `python`, `torchrun` or `mpirun`, in place of a script."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import sys
from typing import NoReturn

from line_memprof.errors import MemprofError

_PYTHON = re.compile(r"python[\d.]*")
_INTERPRETER = re.compile(rb"""#!(?:/bin/sh\n'''exec' ["']?| ?)(/[^\n"']*?python[\d.]*)["'\s]""")
_FORWARDED = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def find(name: str) -> str | None:
    """The program that a name stands for, unless it is a Python script, folder or archive of the user's."""
    if os.path.exists(name) and (os.path.isdir(name) or not os.access(name, os.X_OK) or name.endswith(".py")):
        return None
    if os.path.exists(name):
        start, python = _beginning(name), _interpreter_of(name)
        is_other_program = start.startswith(b"\x7fELF") or (start.startswith(b"#!") and not is_python_script(name))
        is_installed = python is not None and os.path.samefile(os.path.dirname(python), os.path.dirname(name) or ".")
        return os.path.abspath(name) if is_other_program or is_installed else None
    if name in ("python", "python3"):  # only this environment is sure to have the profiler
        return sys.executable
    return (
        None if name.endswith(".py") else shutil.which(name, path=os.path.dirname(sys.executable)) or shutil.which(name)
    )


def _beginning(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(1024)
    except OSError:
        return b""


def is_python(path: str) -> bool:
    return path == sys.executable or bool(_PYTHON.fullmatch(os.path.basename(path)))


def is_python_script(path: str) -> bool:
    return bool(re.match(rb"#!.*(python|pypy|\buv\b)", _beginning(path)))


def _interpreter_of(path: str) -> str | None:
    """The Python that a script names by its whole path. Where that is long, pip names it on the second line."""
    found = _INTERPRETER.match(_beginning(path))
    python = found and os.fsdecode(found[1])
    return python if python and is_python(python) and os.access(python, os.X_OK) else None


def _is_this_environment(python: str) -> bool:
    return os.path.samefile(os.path.dirname(python), os.path.dirname(sys.executable))


def runs_on_this_python(path: str) -> bool:
    """True of the commands that were installed in this environment. They can be run in this process."""
    return (python := _interpreter_of(path)) is not None and _is_this_environment(python)


def script_among(arguments: list[str]) -> str | None:
    """The user's script in a launcher's arguments."""
    return next((word for word in arguments if word.endswith(".py") and os.path.isfile(word)), None)


def restart_under(python: str, our_options: list[str], arguments: list[str]) -> NoReturn:
    """Turns `memprof -l python -u train.py` into `python -u -m line_memprof -l train.py`."""
    flags, rest = _split_interpreter_options(arguments)
    if not rest or rest[0] == "-":
        raise MemprofError("Give python a script, -m MODULE or -c CODE.")
    _exec_with(python, flags, [*our_options, *rest])


def restart_in_environment_of(name: str, our_arguments: list[str]) -> None:
    """If the command belongs to another Python environment, so do its torch and the native parts built for that."""
    command = find(name)
    python = command and (command if is_python(command) else _interpreter_of(command))
    if python and not _is_this_environment(python):
        _exec_with(python, [], our_arguments)


def _exec_with(python: str, flags: list[str], arguments: list[str]) -> NoReturn:
    check = [python, "-c", "import line_memprof.cli.run"]
    if python != sys.executable and subprocess.run(check, capture_output=True, cwd=os.sep).returncode:
        raise MemprofError(
            f"The command runs with {python}, which does not have line_memprof. "
            "Install it in that environment, as you did in this one."
        )
    os.execv(python, [python, *flags, "-m", "line_memprof", *arguments])


def _split_interpreter_options(arguments: list[str]) -> tuple[list[str], list[str]]:
    flags: list[str] = []
    rest = list(arguments)
    while rest and rest[0].startswith("-") and rest[0] not in ("-", "--"):
        word = rest.pop(0)
        if found := re.fullmatch(r"-([^-WXmc]*)([mc])(.*)", word, re.DOTALL):  # as in -um, or -mpytest
            return flags + [f"-{found[1]}"] * bool(found[1]), [f"-{found[2]}", *filter(None, [found[3]]), *rest]
        flags.append(word)
        if rest and re.fullmatch(r"-[^-WX]*[WX]|--check-hash-based-pycs", word):
            flags.append(rest.pop(0))
    return flags, rest


def run_and_wait(command: list[str]) -> NoReturn:
    """Its Python children are profiled through the environment. This process stays to report on them."""
    try:
        process = subprocess.Popen(command, close_fds=False)
    except OSError as error:
        print(f"line_memprof: Cannot run {command[0]}: {error.strerror}.", file=sys.stderr)
        raise SystemExit(126) from None
    for number in _FORWARDED:
        signal.signal(number, lambda number, _: process.send_signal(number))
    for number in signal.SIGINT, signal.SIGQUIT:  # the terminal sends these to the command too
        signal.signal(number, lambda *_: None)
    status = process.wait()
    raise SystemExit(128 - status if status < 0 else status)
