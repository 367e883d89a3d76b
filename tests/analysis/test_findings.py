"""Each finding, on made-up recordings."""

import dataclasses
import subprocess
import sys

import pytest
from made_up import GPU, MB, add_line, alive, findings, recording, verdicts

from line_memprof.api.results import analysed
from line_memprof.data.blocks import Census, Origin
from line_memprof.data.recording import Failure, Grip, Keeper, Pin, Trend
from line_memprof.data.validation import is_sound

# Ten passes that each keep 4 MB more.
LEAK = Trend(
    passes=10,
    base=4 * MB,
    high=40 * MB,
    earlier_high=0,
    rises=10,
    block_rises=10,
    first_rise=1,
    first_rise_bytes=4 * MB,
    last_rise=10,
    largest_rise=4 * MB,
    turn_rises=10,
    training_rises=0,
    earlier_turn_rises=0,
    earlier_block_rises=0,
    turns=10,
    first_event=0,
    last_event=990,
)


def test_growth_in_a_library_is_edited_at_the_users_line():
    made = recording()
    caller = add_line(made, "outputs.append(model(x))")
    leak = add_line(made, "return x + y", parent=caller, library=True, trend=LEAK)
    (finding,) = findings(made)
    assert (finding["kind"], finding["lineno"], finding["edit"]["lineno"]) == ("growth", leak, caller)
    assert (finding["bytes"], finding["bytes_per_pass"]) == (40 * MB, 4 * MB)
    assert finding["remedy"] in finding["message"]


@pytest.mark.parametrize(
    "changes",
    [
        {"rises": 3},
        {"earlier_high": 40 * MB},  # a list that is emptied every epoch
        {"passes": 100},  # it levelled off
        {"last_event": 100, "turn_rises": 0},  # set-up
        {"origin": Origin.KEY_VALUE_CACHE},
        {"block_rises": 0},  # one tensor that gets longer
        {"largest_rise": 36 * MB},  # one large block
    ],
)
def test_what_is_not_growth(changes):
    made = recording()
    add_line(made, "kept.append(f(x))", trend=dataclasses.replace(LEAK, **changes))
    assert findings(made) == []


@pytest.mark.parametrize(
    ("rises", "blocks_held", "is_leak"), [(10, None, False), (10, 4, False), (10, 8, True), (16, None, True)]
)
def test_among_four_threads_a_few_new_highs_may_be_unfinished_work(rises, blocks_held, is_leak):
    made = recording(model_threads=4)
    trend = dataclasses.replace(LEAK, passes=rises, rises=rises, last_rise=rises)
    path = add_line(made, "answer = model(x)", trend=trend)
    if blocks_held:
        made.keepers[path] = Keeper(Grip.VARIABLE, "answers", blocks=blocks_held)
    assert [one["kind"] for one in findings(made)] == ["growth"] * is_leak


def test_building_a_model_is_not_growth():
    made = recording()
    add_line(made, "layers.append(Layer())", trend=dataclasses.replace(LEAK, turn_rises=0), is_model=True)
    assert findings(made) == []


@pytest.mark.parametrize(
    ("grip", "remedy"),
    [(Grip.VARIABLE, ".cpu()"), (Grip.VIEWS, ".clone()"), (Grip.GRAPH, ".detach()"), (Grip.TRACEBACK, "str(error)")],
)
def test_growth_is_edited_where_its_keeper_is_filled(grip, remedy):
    made = recording(explain=True)
    leak, store = add_line(made, "y = f(x)", trend=LEAK), add_line(made, "self.history.append(y)")
    made.keepers[leak] = Keeper(grip, "trainer.history", made.locations[store - 1])
    (finding,) = findings(made)
    assert finding["edit"]["lineno"] == store and remedy in finding["remedy"]
    assert "`trainer.history`" in finding["message"] and "--explain" not in finding["message"]


@pytest.mark.parametrize(
    ("source", "in_module", "count"),
    [("cache = join(cache, y)", False, 1), ("batch = load(n)", False, 0), ("self.k = join(self.k, y)", True, 0)],
)
def test_one_longer_tensor_grows_only_if_it_is_made_from_the_last(source, in_module, count):
    made = recording()
    add_line(made, source, trend=dataclasses.replace(LEAK, block_rises=0, in_module=in_module))
    assert len(findings(made)) == count


def test_lines_that_grow_for_one_reason_are_one_finding():
    made = recording(landmarks={Origin.CREATES_GRAPH: {1: 10}})
    for source in "y.backward(create_graph=True)", "y = f(x)", "x = g()":
        add_line(made, source, trend=dataclasses.replace(LEAK, training_rises=10))
    assert verdicts(made) == [("growth", 1, 120)]


def test_a_list_for_each_epoch_matters_only_if_it_is_much_of_the_peak():
    again = dataclasses.replace(LEAK, earlier_high=400 * MB, earlier_turn_rises=10)
    for at_peak, expected in (400, [("accumulation", 1, 400)]), (100, []):
        made = recording()
        add_line(made, "kept.append(f(x))", trend=again, at_peak=at_peak * MB)
        assert verdicts(made) == expected


def test_a_cycle_that_still_holds_its_blocks():
    made = recording(explain=True)
    made.keepers[add_line(made, "y = f(x)", trend=LEAK)] = Keeper(Grip.CYCLE, "Node")
    assert {one["kind"]: "Node" in one["message"] for one in findings(made)} == {"growth": True, "cycle": True}


@pytest.mark.parametrize(("at_peak", "blocks", "expected"), [(60, 2, [60 * MB]), (40, 2, []), (60, 1, [])])
def test_a_cycle_that_the_collector_freed(at_peak, blocks, expected):
    made = recording(explain=True)
    add_line(made, "node.value = f(x)", at_peak=at_peak * MB, collected=90 * MB, collected_blocks=blocks)
    assert [one["bytes"] for one in findings(made) if one["kind"] == "cycle" and one["edit"]] == expected


@pytest.mark.parametrize(
    ("kind", "size", "fields", "count"),
    [
        ("activation", 50, {"is_upcast": True}, 1),
        ("activation", 49, {"is_upcast": True}, 0),
        ("activation", 500, {}, 0),
        ("activation", 500, {"is_upcast": True, "count": 32}, 0),  # each layer's norm
        ("parameter", 500, {"origin": Origin.WIDENED_WEIGHT, "count": 39}, 1),
        ("parameter", 500, {"origin": Origin.MASTER_WEIGHT, "is_upcast": True}, 0),
    ],
)
def test_an_upcast(kind, size, fields, count):
    made = recording(explain=True)
    caller = add_line(made, "loss = model(x)")
    alive(made, (add_line(made, "x.float()", parent=caller, library=True), kind, size, fields))
    assert verdicts(made) == [("upcast", caller, size)] * count


def failing(requested, pins):
    made = recording()
    maker, pin, asker = (add_line(made, source) for source in ("big = f()", "small = g()", "h()"))
    pins = pins and [Pin(pin, maker, 1 * MB, 500 * MB)]
    made.failures.append(Failure(GPU, asker, requested * MB, 400 * MB, 1000 * MB, room=0, fatal=True, pins=pins))
    return made


def test_fragmentation_names_the_line_that_pins_the_cache():
    (finding,) = findings(failing(550, pins=True))
    assert (finding["lineno"], finding["edit"]["lineno"], finding["bytes"]) == (2, 2, 500 * MB)
    assert "segment made by /project/train.py:1" in finding["message"]
    assert findings(failing(650, pins=True)) == []  # it would not have fitted anyway


@pytest.mark.parametrize("pins", [[], None])
def test_fragmentation_with_no_such_line_is_cured_by_a_setting(pins):
    (finding,) = findings(failing(550, pins))
    assert (finding["lineno"], finding["edit"]) == (3, None) and "expandable_segments" in finding["remedy"]
    assert ("No one profiled line" in finding["message"]) == (pins is not None)  # None: the source cannot tell


@pytest.mark.parametrize(("step", "expected"), [(1, []), (2, [("fragmentation", None, 20)])])
def test_a_near_miss_is_cured_by_a_setting_if_an_earlier_step_took_more(step, expected):
    made = recording()
    path = add_line(made, "f()")
    alive(made, (path, "other", 1, {}))
    census = Census(970 * MB, "forward", step, path, [])
    made.failures.append(Failure(GPU, path, 20 * MB, 970 * MB, 990 * MB, room=10 * MB, fatal=True, census=census))
    assert verdicts(made) == expected


def test_a_made_up_recording_gives_a_sound_profile():
    made = failing(550, pins=True)
    add_line(made, "kept = f()", parent=1, at_peak=700 * MB, live=5 * MB)
    document = analysed(made).document
    assert is_sound(document) and document["devices"][GPU]["at_peak_older"] == 300 * MB
    assert [(path["lineno"], path["parent"]) for path in document["call_paths"]] == [(1, None), (4, 0)]


def test_the_analysis_needs_neither_torch_nor_native_code():
    code = "import sys, line_memprof.analysis.figures, line_memprof.analysis.findings; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "line_memprof.tracing", "line_memprof.reports"} & set(loaded)
