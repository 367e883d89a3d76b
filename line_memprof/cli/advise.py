"""`memprof advise [options] PROGRAM`"""

from __future__ import annotations

import functools
import json
import os
import shlex
import signal

from line_memprof.atomic import write_atomically
from line_memprof.cli import planning
from line_memprof.cli.arguments import Parser, positive
from line_memprof.cli.machine import has_card
from line_memprof.data.schema import CONFIG_SUFFIXES
from line_memprof.errors import MemprofError
from line_memprof.planning.advice import advising, report
from line_memprof.planning.advice.trying import NONE, Trials
from line_memprof.planning.serving.advice import EngineAdvice
from line_memprof.session.outputs import check_writable
from line_memprof.terminal import Terminal


def _parser() -> Parser:
    parser = Parser(
        "memprof advise",
        "Find edits that lower a job's peak, and prove each by a dry run. No GPU is needed, and no file is changed.",
        "memprof advise [options] {script | -m module | command} [args...]",
    )
    parser.add_argument("--patch", metavar="FILE", help="write the plan there, for `git apply`")
    parser.add_argument("--all", action="store_true", help="try every edit, and not only until the job fits")
    planning.add_options(parser, positive(int))
    return parser


def main(argv: list[str]) -> int:
    parser = _parser()
    arguments = parser.parse_args(argv)
    job, main_file = planning.job_of(parser, arguments)
    if arguments.patch is not None:
        _check_patch_file(arguments.patch, main_file)
    with planning.running_trials() as runner:
        planning.show_progress("Running the job as it is, and then with each edit. Ctrl-C gives the best plan so far.")
        trials = Trials(job, runner, lambda *trial: planning.show_progress(*report.progress(*trial)))
        advice: advising.Advice | EngineAdvice
        if (baseline := trials.outcome(NONE)).is_serving:
            editor = advising.editor_for(baseline.profiles, main_file, job.program, baseline.configs)
            advice = EngineAdvice(trials, editor, tries_all=arguments.all)
            document, write = advice.document, advice.write
        else:
            advice = advising.advise(trials, main_file, has_card=has_card(arguments), tries_all=arguments.all)
            document, write = report.document(advice), functools.partial(report.write, advice)
    patched, status = trials.patched(advice.plan), 128 + signal.SIGINT if advice.was_interrupted else 0
    if arguments.patch is not None:
        write_atomically(arguments.patch, patched.diff(hides_secrets=False), 0o600 if patched.has_secret else None)
    if arguments.format == "json":
        print(json.dumps(document, indent=2))
        return status
    terminal = Terminal()
    planning.write_notices(arguments, document["warnings"], terminal)
    write(terminal)
    if patched.contents and arguments.patch is not None:
        terminal.line(f"Apply it with: git apply {shlex.quote(arguments.patch)}")
    elif patched.contents:
        terminal.line("Add --patch FILE to write it for `git apply`.")
    return status


def _check_patch_file(path: str, main_file: str | None) -> None:
    is_program = main_file is not None and os.path.realpath(path) == os.path.realpath(main_file)
    if is_program or (path.endswith((".py", *CONFIG_SUFFIXES)) and os.path.exists(path)):
        raise MemprofError(f"--patch would write over {path}. Give it a new name, such as plan.patch.")
    check_writable(path, "--patch")
