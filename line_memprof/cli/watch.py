"""`memprof watch`"""

from __future__ import annotations

import contextlib
import math
import os
import signal
import sys
import time

from line_memprof.cli.arguments import Parser, positive
from line_memprof.errors import MemprofError, say
from line_memprof.terminal import Terminal
from line_memprof.watching import screen
from line_memprof.watching.job import WatchedJob
from line_memprof.watching.process import SECONDS_TO_ANSWER, State

_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_BETWEEN_FIRST_REQUESTS = 0.5
_SECONDS_BETWEEN_REQUESTS = 2.0
_SECONDS_BETWEEN_UPDATES = 0.5
_SECONDS_FOR_A_FILE = 15


def _parser() -> Parser:
    parser = Parser("memprof watch", "Follow a running job: what is live, what grows, and when the card will be full.")
    add = parser.add_argument
    add(
        "paths",
        nargs="+",
        metavar="FILE",
        help="the job's output, such as train.py.memprof, one rank's, or a recorder's folder",
    )
    add("--once", action="store_true", help="ask for one save, show it, and leave")
    add(
        "-i",
        "--interval",
        type=positive(float),
        metavar="SECONDS",
        help=f"ask for a save this often (default: {_SECONDS_BETWEEN_REQUESTS:.0f}, unless the job has its own -i)",
    )
    return parser


def main(argv: list[str]) -> int:
    arguments = _parser().parse_intermixed_args(argv)
    for path in arguments.paths:
        if not os.path.isdir(os.path.dirname(os.path.abspath(path))):
            raise MemprofError(f"No job can save to {path}. Give its output, such as train.py.memprof.")
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that the request file is removed
        signal.signal(number, signal.default_int_handler)
    with contextlib.closing(WatchedJob(arguments.paths)) as job:
        try:
            _wait_for_first_save(job, arguments.paths[0])
            _follow(job, arguments.interval, arguments.once)
        except KeyboardInterrupt:
            pass
        except BrokenPipeError:  # as in `| head`. Python would report it again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _wait_for_first_save(job: WatchedJob, path: str) -> None:
    """A file that is there already may be an earlier run's, so the job gets a moment to replace it."""
    started, asked, has_said = time.monotonic(), -math.inf, False
    job.look()
    while not job.has_saved:
        now = time.monotonic()
        if now - started > SECONDS_TO_ANSWER + 2 * _SECONDS_BETWEEN_LOOKS:
            if job.processes:
                return
            if not has_said:
                say(f"Waiting for a job to save {path}.")
                has_said = True
        if now - started > _SECONDS_FOR_A_FILE:
            raise MemprofError(
                f"No job saved {path} in {_SECONDS_FOR_A_FILE} s. Check the name, and that the job runs under "
                "`memprof` and has started CUDA."
            )
        if now - asked >= _SECONDS_BETWEEN_FIRST_REQUESTS:
            job.ask()
            asked = now
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        job.look()
    time.sleep(_SECONDS_BETWEEN_FIRST_REQUESTS + _SECONDS_BETWEEN_LOOKS)  # for the other ranks


def _follow(job: WatchedJob, interval: float | None, once: bool) -> None:
    asked, shown = time.monotonic(), -math.inf
    has_news = True
    last_states: dict[str, State] = {}
    while True:
        has_news |= job.look()
        processes, now = job.processes, time.monotonic()
        saves_by_itself = all("interval" in one.run for one in processes.values())
        period = interval or (None if saves_by_itself else _SECONDS_BETWEEN_REQUESTS)
        states = {path: one.state(period) for path, one in processes.items()}
        is_over = all(state in ("ended", "gone") for state in states.values())
        if is_over or states != last_states or (has_news and now - shown >= _SECONDS_BETWEEN_UPDATES):
            _show(job, states, is_last=is_over or once)
            has_news, last_states, shown = False, states, now
        if is_over:
            screen.write_ending(processes, Terminal())
        if is_over or once:
            sys.stdout.flush()
            return
        if period and now - asked >= period:
            job.ask()
            asked = now
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _show(job: WatchedJob, states: dict[str, State], *, is_last: bool) -> None:
    terminal = Terminal()
    with terminal.at_once(as_screen=terminal.can_redraw and not is_last):
        screen.write(job.processes, states, terminal)
        if not terminal.can_redraw and not is_last:
            terminal.line()
