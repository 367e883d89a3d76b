"""`memprof fit [options] PROGRAM`"""

from __future__ import annotations

import argparse
import dataclasses
import functools
import itertools
import json
import re
import signal
import time
from collections.abc import Callable

from line_memprof.cli import planning
from line_memprof.cli.arguments import Parser, positive
from line_memprof.cli.machine import has_card
from line_memprof.editing.constant import ConfigKey, Constant
from line_memprof.editing.patch import Patched
from line_memprof.engines import vllm
from line_memprof.planning import largest, needs, trial, wording
from line_memprof.planning.outcome import Outcome
from line_memprof.planning.runner import Interrupted, Runner
from line_memprof.planning.search import MOST_RUNS, Axis, Search
from line_memprof.planning.serving.search import EngineSearch, option_named, option_set_to
from line_memprof.planning.serving.starting import Start
from line_memprof.remedies import expandable_segments
from line_memprof.sources.live.calls import process_options
from line_memprof.terminal import Styled, Terminal

_HOLE = "{}"
_LARGEST_VALUE, _MOST_RANKS = 2**40, 1024
_EXAMPLES = """examples:
  memprof fit train.py                             what it needs, and the cards that hold it
  memprof fit --gpu L4 train.py --batch-size {}    the largest value that runs
  memprof fit --gpu L4 --vary SEQ_LEN train.py     the same, for a constant or a config key
  memprof fit --gpu H100 --world-size {} train.py  the fewest GPUs
  memprof fit --gpu L4 vllm serve MODEL            whether it starts, and its KV cache"""


def _world_size(text: str) -> int | str:
    return text if text == _HOLE else positive(int)(text)


def _range(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+):(\d+)", text.strip())
    if not (found and 1 <= int(found[1]) <= int(found[2]) <= _LARGEST_VALUE):
        raise argparse.ArgumentTypeError(f"{text} is not LOW:HIGH, two whole numbers from 1 up, as in 1:512")
    return int(found[1]), int(found[2])


def _parser() -> Parser:
    parser = Parser(
        "memprof fit",
        "Find what a job needs, its largest batch or its fewest GPUs, by dry runs. No GPU is needed.",
        "memprof fit [options] {script | -m module | command} [args...]",
        _EXAMPLES,
    )
    parser.add_argument("--vary", metavar="KEY", help="a script's constant or a config file's key, to vary as {} does")
    parser.add_argument("--range", type=_range, metavar="LOW:HIGH", help="the values to consider")
    planning.add_options(parser, _world_size)
    return parser


def main(argv: list[str]) -> int:
    parser = _parser()
    arguments = parser.parse_args(argv)
    job, main_file = planning.job_of(parser, arguments)
    has_hole = any(_HOLE in word for word in job.program)
    varied = has_hole + (arguments.vary is not None) + (arguments.world_size == _HOLE)
    if varied > 1:
        parser.error("Vary one thing at a time: {} in the arguments, --vary, or --world-size {}")
    if arguments.range and not varied:
        parser.error("--range needs something to vary: {} in the arguments, --vary, or --world-size {}")
    if arguments.rank and arguments.world_size == _HOLE:
        parser.error("--rank needs a fixed --world-size")

    constant = Constant(main_file, arguments.vary) if main_file and arguments.vary is not None else None
    numbers, most_runs = itertools.count(1), MOST_RUNS if varied else 2

    def run(job: trial.Job, what: str, is_limited: bool) -> Outcome:
        where = f"on {wording.card_text(job.card)}" if is_limited else "with no limit"
        number, began = next(numbers), time.monotonic()
        planning.show_progress(f"Run {number} of at most {max(most_runs, number)}: {what}{where}")
        outcome = runner.run(job, is_limited=is_limited)
        seconds = time.monotonic() - began
        estimate = f" Up to about {seconds * (most_runs - number):.0f} s more." * (number < most_runs)
        planning.show_progress(f"  {wording.outcome_text(outcome)}, in {seconds:.0f} s.{estimate}")
        return outcome

    with planning.running_trials(expects_several=varied > 0 and arguments.world_size != _HOLE) as runner:
        setting: Constant | ConfigKey | None = constant
        if arguments.vary is not None and not (constant and arguments.vary in constant.names):
            planning.show_progress("Running the job as it is, to see which config files it reads.")
            configs = runner.run(job, is_limited=False).configs
            setting = ConfigKey(arguments.vary, configs, job.program, constant.names if constant else ())
        if varied:
            answer = _search(job, arguments, setting, run, runner)
        else:
            card, run_job = job.card if has_card(arguments) else None, functools.cache(functools.partial(run, job, ""))
            if run_job(False).is_serving:
                answer = Start.of(run_job).answer()
            else:
                card = job.card if run_job(False).engine else card  # which it has sized itself by
                answer = needs.answer(card, run_job, functools.partial(runner.check_values, job))
    _write(answer, arguments)
    return 128 + signal.SIGINT if answer.document.get("interrupted") else int(answer.is_hopeless)


def _search(
    job: trial.Job,
    arguments: argparse.Namespace,
    setting: Constant | ConfigKey | None,
    run: Callable[[trial.Job, str, bool], Outcome],
    runner: Runner,
) -> needs.Answer:
    if arguments.world_size == _HOLE:
        name, axis = "--world-size", Axis.of_ranks(*(arguments.range or (1, _MOST_RANKS)))
    else:
        name = arguments.vary or _option_before_hole(job.program)
        low, high = arguments.range or (1, _LARGEST_VALUE)
        axis = Axis.of_sizes(low, high, setting.usual if setting else None)

    expandable = {expandable_segments.VARIABLE: expandable_segments.with_setting(process_options()["allocator"])}

    def job_with(value: int) -> trial.Job:
        patched = Patched(setting.set_to(value) if setting and value != setting.usual else (), job.program)
        return dataclasses.replace(
            job,
            program=tuple(word.replace(_HOLE, str(value)) for word in patched.command),
            machine=tuple(word.replace(_HOLE, str(value)) for word in job.machine),
            edits=patched.contents,
        )

    @functools.cache
    def run_with(value: int, is_limited: bool, is_expandable: bool) -> Outcome:
        changed = job_with(value).with_variables(expandable if is_expandable else {})
        return run(changed, f"{name} {value}{' and expandable segments' * is_expandable}, ", is_limited)

    def start_with(value: int) -> Start:
        return Start.of(lambda is_limited: run_with(value, is_limited, False))

    # An engine's length and its number of GPUs have searches of their own, which begin elsewhere.
    option = option_named(name)
    first = vllm.LONGEST_THAT_FITS if option == vllm.LENGTH else axis.low if option else axis.first
    if axis.low > 0 and run_with(first, False, False).is_serving:
        option = option or option_set_to(start_with(first), first)
        return EngineSearch(name, option, (axis.low, axis.high), start_with).answer(axis.first)
    search = Search(axis, job.card, run_with)
    try:
        search.run()
        if best := search.best:
            runner.check_values(job_with(best.value), best.outcome)
    except Interrupted:
        if search.best is None:
            raise
        search.was_interrupted = True
    return largest.answer(search, name, expandable[expandable_segments.VARIABLE])


def _option_before_hole(words: tuple[str, ...]) -> str:
    at = next(at for at, word in enumerate(words) if _HOLE in word)
    if words[at].endswith(f"={_HOLE}"):
        return words[at].removesuffix(f"={_HOLE}")
    return words[at - 1] if words[at] == _HOLE and words[at - 1].startswith("-") else "value"


def _write(answer: needs.Answer, arguments: argparse.Namespace) -> None:
    if arguments.format == "json":
        print(json.dumps(answer.document, indent=2))
        return
    terminal = Terminal()
    planning.write_notices(arguments, answer.document["warnings"], terminal)
    terminal.line(Styled(answer.sentences[0], "bold"))
    terminal.lines([sentence] for sentence in answer.sentences[1:])
