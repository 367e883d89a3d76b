"""`--format` and `-o`, for the subcommands that write reports."""

from __future__ import annotations

import argparse
import os
import sys

from line_memprof.cli.arguments import Parser
from line_memprof.errors import MemprofError

_BY_SUFFIX = {".html": "html", ".md": "markdown"}


def add_format_options(parser: Parser, *formats: str) -> None:
    parser.add_argument("--format", choices=formats, type=str.lower, help="default: text, or as -o's suffix says")
    parser.set_defaults(formats_by_suffix={suffix: form for suffix, form in _BY_SUFFIX.items() if form in formats})
    parser.add_argument("-o", "--output", metavar="OUT", help="write to this file")


def chosen_format(arguments: argparse.Namespace) -> str:
    suffix = os.path.splitext(arguments.output or "")[1].lower()
    form: str = arguments.format or arguments.formats_by_suffix.get(suffix, "text")
    if form == "html" and arguments.output is None and sys.stdout.isatty():
        raise MemprofError("A page is of no use in a terminal. Name a file for it, as in -o report.html.")
    return form
