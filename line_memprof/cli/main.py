"""Chooses the subcommand, and prints errors in one place."""

from __future__ import annotations

import importlib
import sys

from line_memprof.errors import MemprofError, say

SUBCOMMANDS = ("view", "diff", "doctor")


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    name, arguments = (arguments[0], arguments[1:]) if arguments and arguments[0] in SUBCOMMANDS else ("run", arguments)
    command = importlib.import_module(f"line_memprof.cli.{name}")
    try:
        # What comes back is the profiled program, whose own errors are not ours to report.
        outcome = command.main(arguments)
    except MemprofError as error:
        say(str(error))
        return 2
    return outcome() if callable(outcome) else outcome  # type: ignore[no-any-return]
