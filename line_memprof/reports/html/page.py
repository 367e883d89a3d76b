"""The report as one self-contained page. This gathers the data, and the scripts in assets/ draw it."""

from __future__ import annotations

import os

from line_memprof.data.places import short_place
from line_memprof.data.profile import ProfileData
from line_memprof.reports import columns, ranks, text
from line_memprof.reports.html import templating
from line_memprof.reports.html.highlighting import Texts
from line_memprof.reports.html.layout import Layout, Record
from line_memprof.sizes import Unit
from line_memprof.terminal import inert

_MOST_DIFFERENCES = 500


def render(
    profiles: dict[str, ProfileData], unit: Unit | None = None, *, strip_zeros: bool = False, filters: str = ""
) -> str:
    """`profiles` are by path. With no unit, each size gets the one that suits it. `filters` have narrowed them."""
    labels, texts = ranks.labels(list(profiles)), Texts()
    worst, latest = ranks.worst(profiles)[0], ranks.of_latest_run(profiles)
    layouts = {path: Layout(profiles[path], texts, unit, strip_zeros) for path in labels}
    data = {
        "differences": _differences(latest, layouts),
        "profiles": [
            {"label": inert(label), "name": _name(path), "is_earlier": path not in latest, **layouts[path].record()}
            for path, label in labels.items()
        ],
        "worst": list(labels).index(worst),
        "texts": texts.lines,
        "titles": columns.TITLES,
        "unit": unit and {"name": unit.name, "bytes": unit.bytes},
        "filters": inert(filters),
        "dry_run_notice": text.DRY_RUN_NOTICE,
    }
    return templating.render("report.html", title=_name(worst), data=data)


def _name(path: str) -> str:
    return inert(os.path.basename(path).removesuffix(".memprof"))


def _differences(profiles: dict[str, ProfileData], layouts: dict[str, Layout]) -> list[Record]:
    found, paths = ranks.differences(list(profiles.values())) if len(profiles) > 1 else [], list(profiles)
    return [
        {
            "label": inert(short_place(one.line)),
            "source": inert(one.line["source"]),
            "field": one.field,
            "figures": one.spread,
            "highest": list(layouts).index(paths[one.highest]),
            "place": layouts[paths[one.highest]].place(one.line),
        }
        for one in found[:_MOST_DIFFERENCES]
    ]
