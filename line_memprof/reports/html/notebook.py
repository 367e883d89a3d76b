"""A profile in a notebook. There is no script and no style sheet, since a notebook that is not trusted loses both."""

from __future__ import annotations

import base64
from typing import Any

from line_memprof.data.places import line_key
from line_memprof.data.profile import ProfileData
from line_memprof.data.schema import Device, Line, Place
from line_memprof.reports import columns, modules, moment, text
from line_memprof.reports.explanations import device_notes, fusion_text, tensor_text
from line_memprof.reports.html import sketch, templating
from line_memprof.reports.options import Options
from line_memprof.reports.owners import peak_owners

_MOST_ROWS = 600  # each is saved in the notebook


def render(profile: ProfileData, options: Options) -> str:
    tables = text.tables(profile, options)
    listings = _listings(tables)
    sources = {line_key(line): line["source"] for line in profile.document["lines"]}

    def source_of(place: Place) -> str:
        return sources.get(line_key(place), "")

    return templating.render(
        "notebook.html",
        profile=profile,
        document=profile.document,
        dry_run_notice=text.DRY_RUN_NOTICE,
        unit=options.unit,
        owners={name: peak_owners(profile, name) for name in profile.document["devices"]},
        listings=listings,
        left_out=len(tables) - len(listings),
        device_notes=device_notes,
        modules_note=modules.note,
        all_modules=modules.grouped(profile.document.get("modules", [])),
        moment=moment,
        tensor_text=tensor_text,
        fusion_text=fusion_text,
        hits_text=columns.hits_text,
        picture=_picture,
        source_of=source_of,
        value=columns.value,
    )


def _listings(tables: list[text.Table]) -> list[dict[str, Any]]:
    """The tables that matter most and fit, in their own order."""
    chosen: dict[int, dict[str, Any]] = {}
    room = _MOST_ROWS
    for at, table in sorted(enumerate(tables), key=lambda one: (-one[1].total("at_peak"), -one[1].total("peak"))):
        if room <= 0:
            break
        lines = {line["lineno"]: line for line in table.lines}
        rows = [(number, source, lines.get(number or 0)) for number, source in text.source_rows(table)]
        shown = rows
        if len(rows) > _MOST_ROWS:
            weights = {number: _weight(line, table.device) for number, line in lines.items()}
            kept = set(sorted(weights, key=lambda number: -weights[number])[:room])
            shown = [row for row in rows if row[0] in kept]
        room -= len(shown)
        further = table.further_fields()
        fields = ["net", "peak", "at_peak", *further]
        most = {one: max((_size(line, table.device, one) for line in table.lines), default=0) for one in fields}
        chosen[at] = {"table": table, "most": most, "rows": shown, "left_out": len(rows) - len(shown)}
        chosen[at]["further_titles"] = [columns.TITLES[field] for field in further]
    return [chosen[at] for at in sorted(chosen)]


def _size(line: Line, device: str, field: str) -> int:
    return abs(columns.value(line, device, field) or 0)


def _weight(line: Line, device: str) -> int:
    return max(_size(line, device, field) for field in ("net", "peak", "at_peak"))


def _picture(device: Device) -> str | None:
    """The timeline as an image's address: notebooks keep an <img> where they would drop an <svg>."""
    shapes = sketch.sketch(device, device["peak_reserved"] or 0)
    if shapes is None:
        return None
    image = templating.render("timeline.svg", shapes=shapes, sketch=sketch)
    return "data:image/svg+xml;base64," + base64.b64encode(image.encode()).decode()
