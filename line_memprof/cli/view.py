"""`memprof view`"""

from __future__ import annotations

import argparse

from line_memprof.cli.arguments import Parser, comma_separated, explained, positive
from line_memprof.cli.files import profiles_at, read_profile, report_stream
from line_memprof.cli.formats import add_format_options, chosen_format
from line_memprof.data.profile import ProfileData
from line_memprof.errors import MemprofError, did_you_mean, say
from line_memprof.reports import columns, exports, ranks, serving, summary, text, verdict
from line_memprof.reports.options import Options
from line_memprof.reports.selection import narrowed
from line_memprof.sizes import parse_unit
from line_memprof.terminal import Terminal


def _parser() -> Parser:
    fields = ", ".join(columns.TITLES)
    parser = Parser("memprof view", "Show saved profiles. Several are shown side by side, never summed.")
    add = parser.add_argument
    add("profiles", nargs="+", metavar="FILE", help="or a folder of them")
    add_format_options(parser, "text", "json", "csv", "html")
    add(
        "--sort",
        type=explained(lambda name: columns.field_named(name, "hits")),
        metavar="FIELD",
        help=f"largest first, by hits, {fields}",
    )
    add("--top", type=positive(int), metavar="N", help="only the N leading lines (by at_peak, unless sorted otherwise)")
    add("--file", action="append", default=[], metavar="PATTERN", help="only files whose path contains or matches this")
    add(
        "--function",
        action="append",
        default=[],
        metavar="PATTERN",
        help="only functions whose name contains or matches this",
    )
    add(
        "--columns",
        action="extend",
        default=[],
        type=explained(_fields),
        metavar="FIELDS",
        help=f"further columns: all, or some of {fields}",
    )
    add("--summary", action="store_true", help="only each device's peak and its owners")
    add("-m", "--summarize", action="store_true", help="end with one line for each function")
    add("-t", dest="sort", action="store_const", const="net", help="as --sort net")
    add("-r", "--rich", action="store_true", help=argparse.SUPPRESS)  # line_profiler's; colour is automatic
    parser.add_table_options()
    return parser


def _fields(names: str) -> list[str]:
    return list(columns.TITLES) if names.lower() == "all" else [*map(columns.field_named, comma_separated([names]))]


def main(argv: list[str]) -> int:
    arguments = _parser().parse_intermixed_args(argv)
    form = chosen_format(arguments)
    arguments.profiles = [path for given in arguments.profiles for path in profiles_at(given)]
    whole = {path: read_profile(path) for path in arguments.profiles}
    profiles = {path: narrowed(profile, arguments.file, arguments.function) for path, profile in whole.items()}
    if (patterns := arguments.function + arguments.file) and not any(
        one.document["functions"] for one in profiles.values()
    ):
        names = [function["name"] for one in whole.values() for function in one.document["functions"]]
        raise MemprofError(f"No profiled function matches {' and '.join(patterns)}. {did_you_mean(patterns[0], names)}")

    unit = parse_unit(arguments.unit or ("B" if form == "csv" else None))
    options = Options(
        unit,
        tuple(arguments.columns),
        arguments.skip_zero,
        summarize=arguments.summarize,
        sort=arguments.sort,
        top=arguments.top,
    )
    with report_stream(arguments.output, arguments.profiles, utf8=form != "text") as stream:
        if form == "json":
            exports.write_json(profiles, stream, options)
        elif form == "csv":
            exports.write_csv(profiles, stream, options)
            for warning in dict.fromkeys(warning for one in profiles.values() for warning in one.warnings):
                say(warning)
        elif form == "html":
            from line_memprof.reports.html import page

            filters = [f"--{name} {one}" for name in ("file", "function") for one in getattr(arguments, name)]
            chosen_unit = unit if arguments.unit else None
            stream.write(page.render(profiles, chosen_unit, strip_zeros=arguments.skip_zero, filters=" ".join(filters)))
        elif arguments.summary:
            _write_summary(profiles, Terminal(stream))
        elif len(profiles) > 1:
            ranks.write(profiles, Terminal(stream), options)
        elif options.top:
            text.write_top_lines(next(iter(profiles.values())), Terminal(stream), options)
        else:
            text.write(next(iter(profiles.values())), Terminal(stream), options)
            if not patterns:
                _write_ending(next(iter(profiles.values())), Terminal(stream))
    return 0


def _write_ending(profile: ProfileData, terminal: Terminal) -> None:
    summary.write_devices(profile, terminal, summary.ROWS_IN_FULL)
    terminal.lines([*verdict.rows(profile), *([sentence] for sentence in serving.sentences(profile))])
    verdict.write_commands(profile, terminal)


def _write_summary(profiles: dict[str, ProfileData], terminal: Terminal) -> None:
    gravest = verdict.gravest(list(ranks.of_latest_run(profiles).values()))
    if len(profiles) > 1:
        terminal.lines(verdict.rows(gravest))
        ranks.write_overview(profiles, terminal)
    else:
        summary.write(gravest, terminal)
    verdict.write_commands(gravest, terminal)
