"""What a run prints when it ends."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys

from line_memprof.data.file import load_stats
from line_memprof.data.profile import Profile
from line_memprof.session.settings import Settings


def print_closing_report(stats: Profile, saved: str | None, children_files: list[str], settings: Settings) -> None:
    from line_memprof.reports import ranks, summary
    from line_memprof.reports.places import short_path
    from line_memprof.reports.terminal import Terminal

    profiles = {path: load_stats(path) for path in children_files}
    if saved or not profiles:
        profiles[saved or ""] = stats
    if settings.view:
        with contextlib.suppress(BrokenPipeError):
            ranks.worst(profiles)[1].print(sys.stdout, settings.unit, settings.strip_zeros)
            sys.stdout.flush()

    with Terminal(sys.stderr).at_once() as terminal:  # ranks share one stderr
        if len(profiles) > 1:
            ranks.write_overview(profiles, terminal)
        elif os.environ.get("LOCAL_RANK", "0") == "0" or not saved:
            summary.write(next(iter(profiles.values())), terminal)
        else:
            summary.write_briefly(stats, terminal)
        paths = [short_path(path) for path in profiles if path]
        if len(paths) > 1:
            stem, suffix = map(shlex.quote, os.path.splitext(short_path(settings.output)))
            terminal.line(f"Saved {len(paths)} profiles. Compare them with: memprof view {stem}*{suffix}")
        elif paths:
            terminal.line(f"Saved. See every line with: memprof view {shlex.quote(paths[0])}")
