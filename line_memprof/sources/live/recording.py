"""Reads a tracer's ledger into a Recording."""

from __future__ import annotations

import copy
from typing import NamedTuple

from line_memprof import dry_run, internals
from line_memprof.data.blocks import PHASES, Origin
from line_memprof.data.recording import (
    DeviceHistory,
    Failure,
    Holding,
    Moment,
    Path,
    Pin,
    PinnedHost,
    Recording,
    Time,
    Trend,
)
from line_memprof.data.schema import Footprint
from line_memprof.sources.live import caveats, census, devices, files, remains
from line_memprof.sources.live.calls import process_options
from line_memprof.sources.live.course import Course
from line_memprof.sources.live.labeller import Labeller
from line_memprof.sources.live.locations import LedgerStruct, Locations, device_name, lines_that_own_or_lead_to_bytes
from line_memprof.sources.live.observer import Observer
from line_memprof.tracing.connection import Access, connection
from line_memprof.tracing.watchlist import Watchlist


class Effort(NamedTuple):
    """How much work a profile may take."""

    searches_heap: bool = True
    asks_driver: bool = True
    most_owners: int | None = None  # a profile with more lines than this is cut down to its largest owners
    footprints: dict[int, Footprint] | None = None  # that are known already, by device


def record(
    watchlist: Watchlist, labeller: Labeller, observer: Observer | None, course: Course, effort: Effort
) -> Recording:
    tracer, has_events = watchlist.tracer, connection.access is Access.EVENTS
    if may_search := has_events and effort.searches_heap:
        labeller.search_heap(saw_backward=tracer.backward_count() > 0)
        if course.fatal_failure:
            remains.describe_tensors(tracer)
    report = tracer.report(effort.most_owners)
    codes = dict(watchlist.codes)
    paths, line_ids = _paths(report)
    locations = Locations(report, codes, watchlist.follower, lines_that_own_or_lead_to_bytes(report, paths, line_ids))
    for path, line_id in zip(paths, line_ids, strict=True):
        path.location = locations.by_line_id.get(line_id)  # one that never had any bytes may be left without
    functions = list(locations.functions.values())
    ran = [] if report["abridged"] else [codes[index] for index in sorted(report["functions_run"] & codes.keys())]
    knows_pinned = connection.sees_pinned and not report["saw_unknown_pinned"]

    recording = Recording(
        functions=functions,
        other_files=files.other_files(ran, functions) | course.configs.files,
        cells=files.cell_names(one.file for one in codes.values()),
        locations=locations.all,
        paths=paths,
        failures=[_failure(one, report, course.fatal_failure) for one in report["failures"]],
        run=course.describe([one["device"] for one in report["devices"]], may_ask=effort.asks_driver),
        has_blocks=connection.access is not Access.TOTALS,
        explain=observer is not None,
        has_operators=observer is not None and connection.explains,
        has_outside=observer is not None and has_events and caveats.knows_outside(),
        pinned=[PinnedHost(**one) for one in report["pinned"]] if knows_pinned else None,
        calls=labeller.call_log.calls,
        options=process_options(),
        peak_rss=course.peak_rss(),
        dry_run=dry_run.is_active(),
        inputs=[] if report["abridged"] else labeller.inputs.all,
        vocabularies=labeller.vocabularies,
        model_threads=len(labeller.passes.threads),
        graphs=census.graphs(report),
        landmarks=census.landmarks(report),
        turns=report["turns"],
        backwards=report["backwards"],
        has_bucket_views=labeller.has_bucket_views,
        is_whole_program=course.is_whole_program,
        is_one_of_several=course.is_one_of_several,
        will_run_again=course.will_run_again,
        coverage=course.coverage(),
        work=course.work(),
        serving=copy.deepcopy(course.serving()),
    )
    for device in report["devices"]:
        history = recording.devices[device_name(device)] = _history(device, recording, locations, course)
        known = (effort.footprints or {}).get(device["device"])
        history.footprint = known or course.footprint(device["device"], may_ask=effort.asks_driver)
    if observer:
        recording.modules = observer.modules(locations, recording) if has_events else []
    if may_search:
        remains.complete(recording, tracer, course.variables_at_failure)
        if course.fatal_failure and recording.failures and not recording.backwards:
            recording.failures[-1].in_bystander = labeller.inputs.last_called_a_bystander()

    has_failed = recording.run is not None and recording.run["ending"] == "exception"
    recording.measured, warnings = connection.assess(
        bool(report["devices"]), report["saw_uncached"], explain=recording.explain, has_failed=has_failed
    )
    doubts = dry_run.assess(recording, watchlist.created)
    warnings += caveats.of_tracing(watchlist, report) + labeller.warnings
    warnings += course.notices + caveats.of_outside() * (recording.explain and has_events)
    warnings += [caveats.UNKNOWN_PINNED] * report["saw_unknown_pinned"]
    warnings += [caveats.NO_EVENT_FOR_FAILURE] * (course.fatal_failure == 0)
    warnings += caveats.of_targets(watchlist, report) + caveats.of_compiling(watchlist.follower) + doubts
    if recording.run and "refused" in recording.run:
        warnings.append(caveats.refusal_notice(recording.run["refused"]))
    recording.warnings = warnings + [one for one in internals.warnings() if one not in " ".join(warnings)]
    return recording


def _paths(report: LedgerStruct) -> tuple[list[Path], list[int]]:
    """The paths, which keep the ledger's numbers and have no locations yet; and the id of each one's line."""
    paths, line_ids = [], []
    for path in report["paths"]:
        holdings = {}
        for one in path["owned"]:
            figures = one["live"], one["at_peak"], one["backward"], one["collected"]
            if any(figures):
                holdings[device_name(one)] = Holding(*figures, one["collected_blocks"], one["is_model"])
        paths.append(Path(path["parent"] if path["parent"] >= 0 else None, None, holdings))
        line_ids.append(path["line"])
    for one in report["growth"]:
        holding = paths[one["path"]].holdings.setdefault(device_name(one), Holding(is_model=one["is_model"]))
        holding.trend = Trend(**one["growth"], origin=Origin(one["origin"]), in_module=one["in_module"])
    for one in report["outside"]:
        paths[one["path"]].holdings.setdefault(device_name(one), Holding()).outside += one["net"]
    return paths, line_ids


def _history(device: LedgerStruct, recording: Recording, locations: Locations, course: Course) -> DeviceHistory:
    if not recording.has_blocks:
        return DeviceHistory(device["start"], device["end"])
    return DeviceHistory(
        start=device["start"],
        end=device["end"],
        peak=device["peak"],
        peak_reserved=device["peak_reserved"],
        events=device["events"],
        timeline=[
            Moment(
                point["event"],
                point["allocated"],
                point["reserved"],
                locations.by_line_id.get(point["line"]),
                Time(course.seconds_at(point["seconds"]), point["steps"], PHASES[point["phase"]]),
            )
            for point in device["timeline"]
        ],
        events_per_stretch=device["events_per_stretch"],
        at_peak=census.census(device["at_peak"]),
        phases=census.phases(device),
        reserve=census.reserve(device),
        ran_model=device["ran_model"],
        asleep={"at_peak": device["asleep_at_peak"], "at_end": device["asleep_at_end"], "most": device["most_asleep"]},
    )


def _failure(failure: LedgerStruct, report: LedgerStruct, fatal_number: int | None) -> Failure:
    room = failure["free"]
    if 0 < failure["memory_fraction"] < 1 and (card := devices.card(failure["device"])):
        room = min(room, round(failure["memory_fraction"] * card["capacity"]) - failure["reserved"])
    # The ledger keeps the blocks of a device's latest failure only.
    moments = [one["at_failure"] for one in report["devices"] if one["failure_serial"] == failure["serial"]]
    return Failure(
        device=device_name(failure),
        path=failure["path"],
        requested=failure["requested"],
        allocated=failure["allocated"],
        reserved=failure["reserved"],
        room=max(room, 0),
        fatal=failure["number"] == fatal_number,
        count=failure["count"],
        holders=[(one["path"], one["bytes"]) for one in failure["holders"]],
        unowned=failure["unowned"],
        pins=[Pin(**one) for one in failure["pins"]],
        census=census.census(moments[0]) if moments else None,
    )
