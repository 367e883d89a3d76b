"""Runs a script that a trial's program started with `python script.py`, so that its loops can be shortened too."""

import os
import sys

from line_memprof.abridging import instrumenting
from line_memprof.cli.program import Program
from line_memprof.inheritance import RUN_VARIABLE
from line_memprof.session.settings import Settings


def run(words: list[str]) -> None:
    program = Program("script", words[0], words[1:])
    if Settings.from_json(os.environ[RUN_VARIABLE]).abridges:
        program.compiler = instrumenting.compiled
    program.set_import_path()
    program.run(lambda _: None)


if __name__ == "__main__":
    run(sys.argv[1:])
