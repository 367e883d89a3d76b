"""Chooses the subcommand, and prints errors in one place."""

from __future__ import annotations

import importlib
import os
import re
import sys

from line_memprof.errors import MemprofError, say

SUBCOMMANDS = ("fit", "advise", "watch", "view", "diff", "doctor")
_PICKLE = b"\x80"  # how a snapshot begins
_TAKE_A_VALUE = re.compile(r"-[a-z]*[ou]|--outfile|--output|--unit")


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    name, arguments = (arguments[0], arguments[1:]) if arguments and arguments[0] in SUBCOMMANDS else ("run", arguments)
    if name == "run" and _names_profile(arguments):
        name = "view"
    command = importlib.import_module(f"line_memprof.cli.{name}")
    try:
        # What comes back is the profiled program, whose own errors are not ours to report.
        outcome = command.main(arguments)
    except MemprofError as error:
        say(str(error))
        return 2
    return outcome() if callable(outcome) else outcome  # type: ignore[no-any-return]


def _names_profile(arguments: list[str]) -> bool:
    """`python -m line_profiler -rtmz FILE` shows a saved file, so people try the same with us."""
    for previous, word in zip(["", *arguments], arguments, strict=False):
        if not word.startswith("-") and not _TAKE_A_VALUE.fullmatch(previous):
            return word.endswith(".memprof") or _begins_like_profile(word)
    return False


def _begins_like_profile(path: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # reading a pipe would take the script's first bytes
        return False
    with open(path, "rb") as file:
        return b"".join(file.read(64).split()).startswith((b'{"format":"line_memprof"', _PICKLE))
