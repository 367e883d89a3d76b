"""Runs the job of a `memprof --dry-run` command again, with other stand-in values, and prints what is to be compared.

The first run's janitor starts it with that command's own arguments, since it has to begin from the real files.
"""

from __future__ import annotations

import dataclasses
import json
import os
import signal
import sys

from line_memprof.cli import planning, run
from line_memprof.planning import trial
from line_memprof.session import ranks


def main() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # the janitor blocks them all
    arguments = run.make_parser().parse_args()
    words = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if ranks.is_launchers_child() and "WORLD_SIZE" in os.environ:  # its peers will not run again
        arguments.world_size, arguments.rank = int(os.environ["WORLD_SIZE"]), int(ranks.launcher_rank() or 0)
    arguments.allow_network = False  # whatever the program sends, it has sent once already
    options = ["--setup", arguments.setup] * bool(arguments.setup) + ["--line-by-line"] * arguments.line_by_line
    options += [f"--prof-mod={target}" for target in arguments.prof_mod] + arguments.local_rank
    options += {"module": ["-m"], "command": ["-c"]}.get(arguments.kind, [])
    job = planning.job_from(arguments, (*options, *words))
    json.dump(dataclasses.asdict(trial.run(job.with_other_values(), is_limited=False).digest), sys.stdout)


if __name__ == "__main__":
    main()
