"""A comparison as one self-contained page. It needs no script."""

from __future__ import annotations

import os

from line_memprof.data.profile import ProfileData
from line_memprof.reports.diff import wording
from line_memprof.reports.diff.comparison import Comparison
from line_memprof.reports.html import sketch, templating
from line_memprof.reports.html.highlighting import highlighted

_MOST_ROWS, _MOST_EDITS = 200, 8


def render(comparison: Comparison, old: ProfileData, new: ProfileData) -> str:
    def timelines(name: str) -> list[sketch.Sketch | None]:
        peak = comparison["devices"][name]["peak"]
        top = max(peak["old"] or 0, peak["new"] or 0)
        return [sketch.sketch(profile.document["devices"].get(name), top) for profile in (old, new)]

    return templating.render(
        "diff.html",
        title=" to ".join(os.path.basename(side["path"]) for side in (comparison["old"], comparison["new"])),
        comparison=comparison,
        wording=wording,
        sketch=sketch,
        timelines=timelines,
        highlighted=highlighted,
        most_rows=_MOST_ROWS,
        most_edits=_MOST_EDITS,
    )
