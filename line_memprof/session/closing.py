"""What a run prints when it ends."""

from __future__ import annotations

import contextlib
import glob
import os
import shlex
import sys

from line_memprof.api.results import Profile, load_stats
from line_memprof.data.places import short_path
from line_memprof.session import job_ending, other_values
from line_memprof.session.ranks import variables
from line_memprof.session.settings import Settings


def print_closing_report(stats: Profile, saved: str | None, children_files: list[str], settings: Settings) -> None:
    from line_memprof.reports import ranks, summary, verdict
    from line_memprof.terminal import Terminal

    profiles = {path: load_stats(path) for path in children_files}
    job_ending.pass_on(stats, profiles)
    if saved or not profiles:
        profiles[saved or ""] = stats
    if settings.runs_again:
        other_values.check(profiles, stats.document["run"]["ending"], is_quiet=settings.quiet)
    if settings.view:
        with contextlib.suppress(BrokenPipeError):
            profiles[ranks.worst(profiles)[0]].print(
                sys.stdout, settings.unit, settings.strip_zeros, summarize=settings.summarize
            )
            sys.stdout.flush()

    if settings.quiet:
        return
    gravest = verdict.gravest(list(profiles.values()))
    with Terminal(sys.stderr).at_once() as terminal:  # ranks share one stderr
        if len(profiles) > 1:
            terminal.lines(verdict.rows(gravest))
            ranks.write_overview(profiles, terminal)
        elif variables().get("LOCAL_RANK", "0") == "0" or not saved:
            rows = summary.ROWS_IN_FULL if settings.explain else summary.ROWS
            summary.write(next(iter(profiles.values())), terminal, rows=rows)
        else:
            summary.write_briefly(stats, terminal)
        paths = [short_path(path) for path in profiles if path]
        if len(paths) > 1:
            terminal.line(f"Saved {len(paths)} profiles. Compare them with: memprof view {_named(paths, settings)}")
        elif paths:
            terminal.line(f"Saved. See every line with: memprof view {shlex.quote(paths[0])}")
        verdict.write_commands(gravest, terminal, stats.document["run"])


def _named(paths: list[str], settings: Settings) -> str:
    """A pattern if it matches these files and no other run's, and otherwise all their names."""
    stem, suffix = os.path.splitext(settings.output)
    if sorted(map(short_path, glob.glob(f"{glob.escape(stem)}*{glob.escape(suffix)}"))) == sorted(paths):
        return f"{shlex.quote(short_path(stem))}*{shlex.quote(suffix) if suffix else ''}"
    return shlex.join(sorted(paths))
