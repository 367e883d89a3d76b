"""One profile, laid out for the page's scripts."""

from __future__ import annotations

import re
from typing import Any

from line_memprof.data.places import LineKey, full_name, line_key, short_path
from line_memprof.data.profile import ProfileData, key_of
from line_memprof.data.schema import Line, OutOfMemory, Share, WordedFinding
from line_memprof.reports import columns, moment, serving, text, verdict
from line_memprof.reports.explanations import failure_sentences, fusion_text, tensor_text
from line_memprof.reports.html.highlighting import Texts
from line_memprof.reports.options import Options
from line_memprof.reports.owners import fullest_device, peak_owners
from line_memprof.sizes import Unit, readable, restated
from line_memprof.terminal import inert

Record = dict[str, Any]

_MOST_OWNERS, _MOST_TENSORS = 6, 2
_DEVICE_FIGURES = (
    *("start", "peak", "end", "peak_reserved", "at_peak_older", "at_peak_unprofiled"),
    *("at_peak_kinds", "phases", "footprint"),
)
_MENTION = re.compile(r"([^\s(`]+):(\d+)")


def _inert(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _inert(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_inert, value)]
    return inert(value) if isinstance(value, str) else value


class Layout:
    """One profile, with indexes in place of names. What there is one of for each line is a list, to stay small."""

    def __init__(self, profile: ProfileData, texts: Texts, unit: Unit | None, strip_zeros: bool) -> None:
        self._profile, self._texts, self._unit = profile, texts, unit
        self._files: dict[str, int] = {}
        self._functions: list[Record] = []
        self._lines: list[list[Any]] = []
        self._tensors: dict[int, list[Record]] = {}  # by line
        self._compiled: dict[int, list[str]] = {}  # by line: the word for its hits, and what it was fused with
        self._runs: dict[int, int] = {}  # by line: how often it ran, where its hits overstate that
        self._line_indexes: dict[LineKey, int] = {}
        self._places: dict[LineKey, int] = {}
        tables = {key_of(one.function): one for one in text.tables(profile, Options(strip_zeros=strip_zeros))}
        for table in tables.values():
            self._add_function(table)

    def record(self) -> Record:
        document = self._profile.document
        run, judged = document.get("run"), document.get("verdict")
        size = self._unit.text if self._unit else readable
        return {
            "dry_run": document["dry_run"],
            "measured": document["measured"],
            "warnings": [*map(self._in_unit, document["warnings"])],
            "lower_bound": document.get("lower_bound", False),
            "run": _inert({key: run[key] for key in ("started", "seconds", "ending")}) if run else None,
            "verdict": judged and {"outcome": inert(judged["outcome"]), "text": verdict.text(self._profile, size)},
            "failures": [self._in_unit(one.text) for one in failure_sentences(self._profile)],
            "engine": [*map(self._in_unit, serving.sentences(self._profile))],
            "commands": _inert([list(one) for one in verdict.next_commands(self._profile)]),
            "host": document.get("host"),
            "fullest": fullest_device(self._profile),
            "devices": {name: self._device(name) for name in document["devices"]},
            "functions": self._functions,
            "lines": self._lines,
            "tensors": self._tensors,
            "compiled": self._compiled,
            "runs": self._runs,
            "path_places": [*map(self.place, document["call_paths"])],
            "path_parents": [path["parent"] for path in document["call_paths"]],
            "modules": [
                _inert(one) | {"place": self.place(one["place"]) if "place" in one else None}
                for one in document.get("modules", [])
            ],
            "findings": [*map(self._finding, document["findings"])],
            "ooms": [*map(self._error, document["ooms"])],
            # Last, since the entries above add to these.
            "places": [
                [self._file(key[0]), inert(key[1]), key[2], self._line_indexes.get(key)] for key in self._places
            ],
            "files": [inert(short_path(path)) for path in self._files],
        }

    def _add_function(self, table: text.Table) -> None:
        function, text_indexes = table.function, self._texts.add(table.function)
        first = len(self._lines)
        runs = table.executions()
        for line in table.lines:
            if runs[line["lineno"]] < (line["hits"] or 0):
                self._runs[len(self._lines)] = runs[line["lineno"]]
            self._add_line(line, text_indexes.get(line["lineno"], 0))
        numbers = [number for number, _ in text.source_rows(table)]  # None where lines are left out
        self._functions.append(
            {
                "file": self._file(function["file"]),
                "name": inert(function["name"]),
                "first_line": function["first_line"],
                "library": function["library"],
                "compiled": function["compiled"],
                "line_range": [first, len(self._lines)],
                "linenos": numbers,
                "texts": [text_indexes.get(number or 0, 0) for number in numbers],
            }
        )

    def _add_line(self, line: Line, text_index: int) -> None:
        key, index = line_key(line), len(self._lines)
        if line["memory"] or key not in self._line_indexes:
            self._line_indexes[key] = index
        memory = {name: [columns.value(line, name, field) for field in columns.TITLES] for name in line["memory"]}
        self._lines.append([line["lineno"], line["hits"], text_index, memory, line.get("pinned") or 0])
        if line["compiled"] and not line["hits"]:
            self._compiled[index] = [columns.hits_text(line), inert(fusion_text(line))]
        if line.get("tensors"):
            self._tensors[index] = [
                {"device": one["device"], "bytes": one["bytes"], "text": inert(tensor_text(one))}
                for one in line["tensors"]
            ]

    def _device(self, name: str) -> Record:
        document = self._profile.document
        device, card = document["devices"][name], document["run"]["cards"].get(name) if "run" in document else None
        record: Record = _inert({key: value for key, value in device.items() if key in _DEVICE_FIGURES})
        record["owners"] = [
            [self.place(owner.line), owner.bytes, owner.via and self.place(owner.via)]
            for owner in peak_owners(self._profile, name)[:_MOST_OWNERS]
        ]
        record["by_path"] = {
            "at_peak": [path["at_peak"].get(name, 0) for path in document["call_paths"]],
            "live": [path["live"].get(name, 0) for path in document["call_paths"]],
        }
        record["card"] = card and inert(card["name"])
        if "peak_phase" in device:
            clock = moment.clock(self._profile, device.get("peak_seconds"))
            record["when"] = inert(moment.when(device["peak_phase"], device["peak_step"]) + clock)
            record["stack"] = [*map(self.place, device["peak_stack"])]
        if "at_peak_shares" in device:
            record["shares"] = self._shares(device["at_peak_shares"])
        if "graph_pools" in device:
            record["pools"] = self._in_unit(moment.graph_pools(device["graph_pools"]))
        return record | {"outside": self._shares(device.get("outside_shares", []))} | self._timeline(name)

    def _shares(self, shares: list[Share]) -> list[Record]:
        return [
            {
                "name": _inert(moment.name_of(one)),
                "bytes": one["bytes"],
                "place": one["line"] and self.place(one["line"]),
                "via": one["via"] and self.place(one["via"]),
                "apart": [[inert(moment.block_name(name)), size] for name, size in one.get("apart", {}).items()],
                "tensors": [inert(moment.tensors_text(group)) for group in one["tensors"][:_MOST_TENSORS]],
            }
            for one in shares[:_MOST_OWNERS]
        ]

    def _timeline(self, device: str) -> Record:
        timeline = self._profile.document["devices"][device].get("timeline")
        if timeline is None:
            return {"points": []}
        places = dict(enumerate(map(self.place, timeline["places"])))
        points: list[list[Any]] = [[*point[:3], places.get(point[3])] for point in timeline["points"]]
        if "seconds" in timeline and "steps" in timeline and "phases" in timeline:
            times = zip(timeline["seconds"], timeline["steps"], map(inert, timeline["phases"]), strict=True)
            points = [[*point, *time] for point, time in zip(points, times, strict=True)]
        return {"points": points, "events_per_stretch": timeline.get("events_per_stretch", 1)}

    def _error(self, error: OutOfMemory) -> Record:
        record = self._placed({key: value for key, value in error.items() if key not in ("shares", "stack")})
        record["holders"] = [*map(self._placed, error["holders"])]
        if "shares" in error:
            record["shares"], record["stack"] = self._shares(error["shares"]), [*map(self.place, error["stack"])]
            record["when"] = inert(moment.when(error["phase"], error["step"]))
        return record

    def _finding(self, finding: WordedFinding) -> Record:
        edit, remedy = finding.get("edit"), finding.get("remedy", "")
        has_remedy = bool(remedy) and finding["message"].endswith(remedy)
        return self._placed(finding) | {
            "title": inert(moment.title(finding["kind"] or "finding")),
            "message": self._with_places(finding["message"].removesuffix(remedy)),
            "remedy": self._with_places(remedy) if has_remedy else [],
            "edit": self.place(edit) if edit else None,
        }

    def _with_places(self, message: str) -> list[str | int]:
        """Its text, with the number of a place wherever it mentions one, as in "see train.py:11"."""
        message = restated(message, self._unit)
        pieces: list[str | int] = []
        end = 0
        for found in _MENTION.finditer(message):
            keys = (key for key in self._line_indexes if key[2] == int(found[2]))
            key = next((one for one in keys if f"/{full_name(one[0])}".endswith(f"/{found[1].lstrip('/')}")), None)
            if key:
                pieces += [inert(message[end : found.start()]), self._places.setdefault(key, len(self._places))]
                end = found.end()
        return [*pieces, inert(message[end:])]

    def _in_unit(self, sentence: str) -> str:
        return inert(restated(sentence, self._unit))

    def _placed(self, record: Any) -> Record:
        figures = {key: value for key, value in record.items() if key not in ("file", "function", "lineno", "via")}
        place = self.place(record) if all(line_key(record)) else None
        return {**_inert(figures), "place": place, "via": record.get("via") and self.place(record["via"])}

    def place(self, place: Any) -> int:
        return self._places.setdefault(line_key(place), len(self._places))

    def _file(self, path: str) -> int:
        return self._files.setdefault(path, len(self._files))
