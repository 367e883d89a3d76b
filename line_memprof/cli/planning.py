"""What `memprof fit` and `memprof advise` share: their options, their job, and their progress on stderr."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator

from line_memprof import origins, real_files
from line_memprof.cli import commands
from line_memprof.cli.arguments import Parser, positive
from line_memprof.cli.machine import add_machine_options, card_of, check_machine_options
from line_memprof.cli.program import Program
from line_memprof.errors import MemprofError
from line_memprof.planning import trial
from line_memprof.planning.runner import Interrupted, Runner
from line_memprof.terminal import Styled, Terminal

_showing = threading.Lock()
_NOTICE = "DRY RUN: every figure is from a run on a pretend GPU."


def add_options(parser: Parser, world_size: Callable[[str], object]) -> None:
    add = parser.add_argument
    add_machine_options(parser, world_size)
    add("--steps", type=positive(int), metavar="N", help="ask about this many optimizer steps, not the whole job")
    add("--format", choices=("text", "json"), default="text")
    add("-m", dest="is_module", action="store_true", help="run a module")
    add("-c", dest="is_code", action="store_true", help="run a string of code")
    add("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def job_of(parser: Parser, arguments: argparse.Namespace) -> tuple[trial.Job, str | None]:
    """The job, and its main source file if it has one."""
    words = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not words:
        parser.error("Give a script, -m MODULE or a command such as torchrun")
    if real_files.scratch_folder:
        raise MemprofError("This command cannot run inside a dry run. Start it directly.")
    check_machine_options(arguments, words)
    if not (arguments.is_module or arguments.is_code):
        commands.restart_in_environment_of(words[0], sys.argv[1:])
    job = job_from(arguments, (*["-m"] * arguments.is_module, *["-c"] * arguments.is_code, *words))
    return job, None if arguments.is_code else _main_file(words, arguments.is_module)


def job_from(arguments: argparse.Namespace, program: tuple[str, ...]) -> trial.Job:
    options = {"--gpu-count": arguments.gpu_count, "--world-size": arguments.world_size, "--rank": arguments.rank}
    machine = [word for option, value in options.items() if value is not None for word in (option, str(value))]
    machine += ["--allow-network"] * arguments.allow_network
    return trial.Job(program, card_of(arguments), arguments.steps, tuple(machine))


def _main_file(words: list[str], is_module: bool) -> str | None:
    command = None if is_module else commands.find(words[0])
    if command and commands.is_python(command) and words[1:2] == ["-m"] and words[2:]:
        return _main_file(words[2:], True)
    program = Program("module" if is_module else "external" if command else "script", words[0], words[1:])
    if is_module:
        sys.path.insert(0, os.getcwd())
    try:
        found = program.main_file()
    finally:
        sys.path[:] = sys.path[is_module:]
    return (commands.script_among(words[1:]) if is_module and origins.is_installed(str(found)) else None) or found


def write_notices(arguments: argparse.Namespace, warnings: list[str], terminal: Terminal) -> None:
    which_rank = f" The answer is for rank {arguments.rank or 0}." if arguments.world_size else ""
    for notice in (_NOTICE + which_rank, *(f"Warning: {warning}" for warning in warnings)):
        terminal.line(Styled(notice, "yellow"))
    terminal.line()


def show_progress(*lines: str) -> None:
    with _showing:  # trials end in several threads
        Terminal(sys.stderr).lines([line] for line in lines)


@contextlib.contextmanager
def running_trials(*, expects_several: bool = True) -> Iterator[Runner]:
    """They are in sessions of their own, which the terminal's signals do not reach."""
    received: list[int] = []

    def end(number: int, _: object) -> None:
        received.append(number)
        runner.stop()

    with contextlib.closing(Runner(expects_several=expects_several)) as runner:
        handlers = {number: signal.signal(number, end) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
        try:
            yield runner
        except Interrupted:
            raise SystemExit(128 + received[0]) from None
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
