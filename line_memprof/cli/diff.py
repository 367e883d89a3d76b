"""`memprof diff`"""

from __future__ import annotations

import json

from line_memprof.cli.arguments import Parser, explained, positive
from line_memprof.cli.files import read_profile, report_stream
from line_memprof.cli.formats import add_format_options, chosen_format
from line_memprof.data.profile import ProfileData
from line_memprof.errors import MemprofError, say
from line_memprof.reports.diff import markdown, text
from line_memprof.reports.diff.comparison import Comparison, compare
from line_memprof.sizes import parse_size, parse_unit, readable
from line_memprof.terminal import Terminal


def _parser() -> Parser:
    parser = Parser(
        "memprof diff",
        "Show what a change did to the peak, and which lines did it.\n"
        "Lines are matched by function and source text, so they may move, even to another folder.",
        epilog="exit status: 0; with --fail-above, 1 if a peak grew further and 2 if that cannot be told",
    )
    add = parser.add_argument
    add("old", metavar="OLD")
    add("new", metavar="NEW")
    add_format_options(parser, "text", "json", "html", "markdown")
    add("--fail-above", type=explained(parse_size), metavar="SIZE", help="exit 1 if a device's peak grew by more")
    add(
        "--top",
        type=positive(int),
        default=15,
        metavar="N",
        help="lines in each table of text or markdown (default: 15)",
    )
    add("-u", "--unit", type=explained(parse_unit), help="for text and markdown: B, kB, MB, GB, KiB, MiB or GiB")
    return parser


def main(argv: list[str]) -> int:
    arguments = _parser().parse_intermixed_args(argv)
    form = chosen_format(arguments)
    old, new = read_profile(arguments.old), read_profile(arguments.new)
    comparison = compare(arguments.old, old, arguments.new, new)
    with report_stream(arguments.output, [arguments.old, arguments.new], utf8=form != "text") as stream:
        if form == "json":
            stream.write(json.dumps(comparison, indent=1) + "\n")
        elif form == "markdown":
            stream.write(markdown.render(comparison, arguments.unit, arguments.top))
        elif form == "html":
            from line_memprof.reports.html import diff_page

            stream.write(diff_page.render(comparison, old, new))
        else:
            text.write(comparison, Terminal(stream), arguments.unit, arguments.top)
    return 0 if arguments.fail_above is None else _gate(comparison, new, arguments.fail_above)


def _gate(comparison: Comparison, new: ProfileData, allowed: int) -> int:
    changes = {name: figures["peak"]["change"] for name, figures in comparison["devices"].items()}
    grown = {name: change for name, change in changes.items() if change is not None and change > allowed}
    for name, change in grown.items():
        excess = readable(change - allowed)
        say(f"The peak on {name} grew by {readable(change)}: {excess} more than --fail-above allows.")
    if grown:
        return 1

    for side, figure in ((comparison["old"], "old"), (comparison["new"], "new")):
        peaks = [figures["peak"].get(figure) for figures in comparison["devices"].values()]
        if not side["measured"] or None in peaks:
            reason = " ".join(side["warnings"]) or "Profile the program again."
            raise MemprofError(f"--fail-above cannot be checked: {side['path']} has no peak. {reason}")
    if not new.document["devices"]:
        raise MemprofError(
            f"--fail-above cannot be checked: the run of {comparison['new']['path']} used no CUDA memory. "
            "Check that it got that far; with no GPU, use `memprof --dry-run`."
        )
    if comparison["new"]["out_of_memory"]:
        raise MemprofError(
            f"--fail-above cannot be checked: the run of {comparison['new']['path']} ran out of memory before its "
            "true peak. Profile it on a larger GPU, or with `memprof --dry-run --gpu-memory SIZE`."
        )
    return 0
