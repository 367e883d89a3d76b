"""`memprof [options] {script | -m module | -c code | command} [args...]`"""

from __future__ import annotations

import argparse
import atexit
import contextlib
import dataclasses
import functools
import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType

from line_memprof import dry_run, real_files
from line_memprof.cli import commands, targets
from line_memprof.cli.arguments import Parser, comma_separated, positive
from line_memprof.cli.machine import add_machine_options, card_of, check_machine_options
from line_memprof.cli.program import Program
from line_memprof.dry_run import engines, janitor, jupyter, peers
from line_memprof.dry_run.cards import Card
from line_memprof.dry_run.guard import Guard, check_within_current_run
from line_memprof.errors import MemprofError
from line_memprof.inheritance import RUN_VARIABLE, reach_children
from line_memprof.session import outputs, ranks
from line_memprof.session.decorator import profile
from line_memprof.session.session import Session
from line_memprof.session.settings import Settings, default_output
from line_memprof.sources.live.configs import ConfigLog
from line_memprof.tracing.code_objects import nested_code
from line_memprof.tracing.watchlist import Region
from line_memprof.version import __version__

_LEADER_VARIABLE = "LINE_MEMPROF_DRY_RUN_LEADER"  # the process that began a dry run
_OTHER_COMMANDS = """other commands:
  memprof fit PROGRAM     find what it needs, its largest batch or its fewest GPUs
  memprof advise PROGRAM  find edits that make it fit, and prove them
  memprof watch FILE      follow a job that is still running
  memprof view FILE...    show saved profiles
  memprof diff OLD NEW    show what a change did to the peak
  memprof doctor          compile the native parts and check them"""


class _KeepForProgram(argparse.Action):
    def __call__(self, parser: object, namespace: argparse.Namespace, value: object, option: str | None = None) -> None:
        setattr(namespace, self.dest, [f"{option}={value}"])


def make_parser() -> Parser:
    parser = Parser(
        "memprof",
        "Run a Python program and record the CUDA memory of each line.\n"
        "By default, every line outside the standard library and torch is profiled.",
        "memprof [options] {script | -m module | -c code | command} [args...]",
        _OTHER_COMMANDS,
    )
    add = parser.add_argument
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("-m", dest="kind", action="store_const", const="module", help="run a module")
    kinds.add_argument("-c", dest="kind", action="store_const", const="command", help="run a string of code")
    add("-l", "--line-by-line", "-b", "--builtin", action="store_true", help="profile only functions marked @profile")
    add(
        "-p",
        "--prof-mod",
        action="append",
        default=[],
        metavar="TARGET",
        help="profile marked functions, and these modules, packages, classes, functions or paths (commas, repeats)",
    )
    add("-o", "--outfile", metavar="FILE", help="where to save (default: <script>.memprof)")
    add("-s", "--setup", metavar="FILE", help="a script to run first, unprofiled")
    add("-v", "--view", "--verbose", action="store_true", help="print the tables on stdout")
    add("-q", "--quiet", action="store_true", help="print no summary")
    add("--summarize", action="store_true", help="with -v, end with one line for each function")
    parser.add_table_options()
    add(
        "-i",
        "--output-interval",
        type=positive(float),
        nargs="?",
        const=1.0,
        metavar="SECONDS",
        help="also save this often",
    )
    add("--steps", type=positive(int), metavar="N", help="stop after this many optimizer steps")
    add("--explain", action="store_true", help="add tensors, kinds, modules, backward bytes and holders")
    add("--dry-run", action="store_true", help="run on pretend GPUs; none is needed or touched")
    add_machine_options(parser, positive(int))
    add(
        "--keep", action="append", default=[], metavar="PATH", help="let a dry run really change what is at or below it"
    )
    add("--trial", type=Path, help=argparse.SUPPRESS)  # see `launch.start`
    # These of kernprof's options ask for what happens anyway.
    add("-r", "--rich", "--no-config", "--preimports", "--no-preimports", action="store_true", help=argparse.SUPPRESS)
    parser.refuse("--config", "No settings file is read. Give the options on the command line")
    parser.refuse("--prof-imports", "Leave out -l and -p: then the script and all that it imports are profiled")
    # torch.distributed.launch and DeepSpeed put this first among the arguments of whatever they start.
    add("--local-rank", "--local_rank", action=_KeepForProgram, default=[], help=argparse.SUPPRESS)
    add("-V", "--version", action="version", version=f"line_memprof {__version__}")
    add("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def main(argv: list[str]) -> Callable[[], int]:
    parser = make_parser()
    arguments = parser.parse_args(argv)
    words = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not words:
        parser.error("Give a script, -m MODULE, -c CODE or a command such as torchrun")
    if not arguments.dry_run and (arguments.gpu or arguments.gpu_memory is not None or arguments.gpu_count):
        parser.error("--gpu, --gpu-memory and --gpu-count describe a pretend GPU, so they need --dry-run")
    if not arguments.dry_run and (arguments.world_size or arguments.trial):
        parser.error("--world-size runs one rank among pretend peers, so it needs --dry-run")
    if not arguments.dry_run and (arguments.keep or arguments.allow_network):
        parser.error("--keep and --allow-network lift a dry run's limits, so they need --dry-run")
    if "" in arguments.keep:
        parser.error("--keep was given an empty path. Name a file or a folder")
    check_machine_options(arguments, words)

    if not real_files.scratch_folder:
        janitor.clear_abandoned_runs()
    command = None if arguments.kind else commands.find(words[0])
    if command and commands.is_python(command):
        commands.restart_under(command, argv[: len(argv) - len(arguments.program)], words[1:])
    if command:
        commands.restart_in_environment_of(command, argv)
        arguments.kind = "launcher" if commands.runs_on_this_python(command) else "external"
    program = Program(arguments.kind or "script", command or words[0], [*arguments.local_rank, *words[1:]])
    if arguments.setup and not os.path.isfile(arguments.setup):
        parser.error(f"There is no file {arguments.setup} for --setup")
    program.set_import_path()
    if arguments.dry_run and program.kind != "script" and (server := jupyter.server_of(words[0], words[1:])):
        return _serve_jupyter(Program("module", *server), arguments)
    settings = _settings(arguments, program)
    if arguments.dry_run:
        enter_dry_run(arguments, argv)
        # A run that is inside another has that one's janitor, which knows another command.
        settings.runs_again = not arguments.trial and os.environ.get(_LEADER_VARIABLE) == str(os.getpid())
    return functools.partial(_run, program, settings, arguments.setup)


def _settings(arguments: argparse.Namespace, program: Program) -> Settings:
    main_file = program.main_file()
    names = comma_separated(arguments.prof_mod)
    if arguments.prof_mod and not names:
        raise MemprofError("-p was given no target. Name a module, package, class, function or path.")
    settings = Settings(
        output=default_output(program.name) if arguments.outfile is None else os.path.abspath(arguments.outfile),
        builtin=bool(arguments.line_by_line or names),
        interval=arguments.output_interval,
        steps=arguments.steps,
        is_trial=arguments.trial is not None,
        explain=arguments.explain,
        is_dry_run=arguments.dry_run,
        view=arguments.view,
        summarize=arguments.summarize,
        quiet=arguments.quiet,
        unit=arguments.unit,
        strip_zeros=arguments.skip_zero,
    )
    if not settings.builtin:
        settings.regions.append(Region())
    for name in names:
        for found in targets.resolve(name, main_file, program.target if program.kind == "command" else None):
            if isinstance(found, Region):
                settings.regions.append(found)
            else:
                settings.late_targets.append(found)
    if main_file and os.path.realpath(main_file) == os.path.realpath(settings.output):
        raise MemprofError(f"{arguments.outfile} is the program itself. Give -o another name.")
    outputs.check_writable(settings.output)
    return settings


def _pretend_machine(arguments: argparse.Namespace) -> tuple[Card, int, dict[str, str]]:
    """The card, how many of it there are, and the variables that describe them."""
    card, size = card_of(arguments), arguments.world_size
    count = arguments.gpu_count or min(size or 0, peers.RANKS_IN_A_NODE) or int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
    variables = {dry_run.CARD_VARIABLE: card.to_environment(count)}
    if not (arguments.gpu_count or size):
        variables[engines.ANY_COUNT_VARIABLE] = "1"
    return card, count, variables | (peers.variables(size, arguments.rank or 0, count) if size else {})


def _guard(arguments: argparse.Namespace) -> Guard:
    # Ranks that a launcher started are one run, which lasts as long as the launcher.
    launcher = os.getppid() if ranks.is_launchers_child() and not arguments.trial else None
    keep = tuple(os.path.abspath(os.path.expanduser(path)) for path in arguments.keep)
    return Guard(keep, arguments.allow_network, launcher, arguments.trial)


def enter_dry_run(arguments: argparse.Namespace, argv: list[str]) -> None:
    """Starts this command again with the pretend runtime preloaded, unless it already is."""
    card, count, variables = _pretend_machine(arguments)
    if variables.items() <= os.environ.items() and real_files.scratch_folder:
        return check_within_current_run(_guard(arguments))
    from line_memprof.dry_run import launch

    environment = launch.environment(card, count) | variables
    environment.pop(RUN_VARIABLE, None)
    if not real_files.scratch_folder:
        environment[_LEADER_VARIABLE] = str(os.getpid())
    second_run = (sys.executable, "-m", "line_memprof.cli.second_run", *argv)
    guard = dataclasses.replace(_guard(arguments), second_run=second_run)
    launch.start([sys.executable, *sys.orig_argv[1:]], environment, guard)


def _serve_jupyter(server: Program, arguments: argparse.Namespace) -> Callable[[], int]:
    """Nothing is profiled here, and the kernels save no profiles: `%memprof` shows what a notebook asks for."""
    server.main_file()  # refuses a server that this environment lacks
    jupyter.dry_run_kernels(*_pretend_machine(arguments), _guard(arguments))

    def serve() -> int:
        server.run(lambda _: None)
        return 0

    return serve


def _run(program: Program, settings: Settings, setup: str | None) -> int:
    if setup:
        runpy.run_path(setup, run_name="__main__")
    reach_children(os.environ)
    session = Session(settings, profile)
    session.profiler.course.command, session.profiler.course.has_whole_command = program.command, True
    session.profiler.course.configs = ConfigLog(program.command)

    if settings.abridges:
        from line_memprof.abridging import instrumenting

        program.compiler = instrumenting.compiled

    def watch_command(code: CodeType) -> None:
        """Generated code is called `<string>` too, so a command's code is handed over, not searched for."""
        for region in settings.regions:
            for one, name in [(code, "<module>"), *nested_code(code, "<module>")]:
                if region.path in (None, "<string>") and region.has_code(one):
                    named = region.is_function and one.co_firstlineno == region.first
                    session.profiler.watchlist.add_code(
                        one, name, region.label, named=named, source=program.target.split("\n")
                    )

    try:
        program.run(watch_command)
    except SystemExit as ending:
        session.note_ending(ending)
        if ending.code or not session.has_unknown_target:
            raise
    except KeyboardInterrupt:
        atexit.register(_restore_interrupt)
        raise
    finally:
        # Registered last, so it runs after the program's threads have ended and before its own exit handlers.
        atexit.register(session.finish_before_exit_handlers)
    return 2 if session.has_unknown_target else 0


def _restore_interrupt() -> None:
    """Python ends by SIGINT if the last code that it compiled and ran was interrupted, and saving runs some more."""
    with contextlib.suppress(KeyboardInterrupt):
        exec("raise KeyboardInterrupt")
