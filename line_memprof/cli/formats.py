"""`--format` and `-o`, for the subcommands that write reports."""

from __future__ import annotations

import argparse
import sys

from line_memprof.cli.arguments import Parser
from line_memprof.errors import MemprofError


def add_format_options(parser: Parser, *formats: str) -> None:
    parser.add_argument("--format", choices=formats, type=str.lower, help="default: text, or html for -o NAME.html")
    parser.add_argument("-o", "--output", metavar="OUT", help="write to this file")


def chosen_format(arguments: argparse.Namespace) -> str:
    form: str = arguments.format or ("html" if (arguments.output or "").lower().endswith(".html") else "text")
    if form == "html" and arguments.output is None and sys.stdout.isatty():
        raise MemprofError("A page is of no use in a terminal. Name a file for it, as in -o report.html.")
    return form
