"""The findings about what a peak was made of, on made-up recordings. The peak is 1,000 MB."""

import pytest
from made_up import GPU, MB, add_line, alive, findings, recording, verdicts

from line_memprof.analysis import figures
from line_memprof.data.blocks import Blocks, Census, Graphs, Idleness, Origin, Segments
from line_memprof.data.recording import DeviceHistory, Output
from line_memprof.data.validation import is_sound


def with_lines(count=3, **fields):
    """Its lines are paths 1, 2 and so on."""
    made = recording(**fields)
    for _ in range(count):
        add_line(made, "f()")
    return made


@pytest.mark.parametrize(
    ("calls", "is_found"),
    [
        ({"dropped": 2}, True),
        ({"dropped": 2, "used": 5}, True),  # one line both trains and validates
        ({"waiting": 1, "evaluating": True}, True),
        ({"waiting": 1}, False),  # its backward pass may be yet to come
        ({"waiting": 1, "used": 5}, False),
    ],
)
def test_an_unused_graph(calls, is_found):
    made = with_lines(graphs=[Graphs(2, GPU, 400 * MB, 300 * MB, **calls)])
    assert verdicts(made) == [("unused_graph", 2, 400)] * is_found


def test_a_graph_that_keeps_only_its_result_is_no_waste():
    assert verdicts(with_lines(graphs=[Graphs(2, GPU, 400 * MB, 0, dropped=9)])) == []


@pytest.mark.parametrize(
    ("kind", "fields", "edit"),
    [
        ("other", {"origin": Origin.CHECKPOINT}, 1),
        ("other", {"origin": Origin.LOADED}, None),  # it may be the data
        ("other", {"idleness": Idleness.LONG_UNREAD}, 1),
        ("other", {"idleness": Idleness.NEVER_READ_AGAIN}, 1),
        ("other", {"idleness": Idleness.UNREAD_SO_FAR}, None),  # the program goes on
        ("optimizer", {"idleness": Idleness.LONG_UNREAD}, None),
        ("gradient", {"freed_by": 3}, 3),
        ("activation", {"freed_by": 1}, 1),
    ],
)
def test_idle_blocks(kind, fields, edit):
    made = with_lines(has_operators=True)
    alive(made, (1, kind, 300, fields), phase="forward")
    assert verdicts(made) == [("idle", edit, 300)] * bool(edit)


def test_nothing_is_called_unread_where_kernels_read_unseen():
    made = with_lines(has_operators=True, landmarks={Origin.HIDES_READS: {2: 1}})
    alive(made, (1, "other", 300, {"idleness": Idleness.LONG_UNREAD}))
    assert verdicts(made) == []


@pytest.mark.parametrize(
    ("count", "landmarks", "is_found"), [(8, {}, True), (2, {}, False), (8, {Origin.CHECKPOINTS: {1: 8}}, False)]
)
def test_activations_are_edited_at_the_line_that_calls_each_block(count, landmarks, is_found):
    made = with_lines(1, landmarks=landmarks)
    loop = add_line(made, "x = block(x)", parent=1)
    inner = [add_line(made, source, parent=loop) for source in ("a = f(x)", "b = g(a)")]
    alive(made, *((path, "activation", 400, {"saved": True, "count": count}) for path in inner))
    assert verdicts(made) == [("activations", loop, 800)] * is_found


@pytest.mark.parametrize(("first", "is_found"), [("aten::bmm", True), ("aten::addmm", False)])
def test_attention_is_a_softmax_of_a_batched_product(first, is_found):
    made = with_lines(has_operators=True)
    for location, op, shape in zip(
        made.locations, (first, "aten::_softmax"), ([16, 99, 99], [2, 8, 99, 99]), strict=False
    ):
        location.outputs.append(Output({"op": op, "shape": shape}))
    alive(made, (2, "activation", 600, {"shape": [2, 8, 99, 99]}))
    assert verdicts(made) == [("attention", 2, 600)] * is_found


def test_logits_are_the_blocks_of_the_losss_size():
    made = with_lines()
    alive(
        made,
        (2, "activation", 200, {"origin": Origin.LOSS}),
        (3, "temporary", 400, {"count": 2}),
        (1, "parameter", 200, {}),
    )
    assert verdicts(made) == [("logits", 2, 600)]


@pytest.mark.parametrize(
    ("backward", "expected"), [(600, [("optimizer", 1, 250)]), (900, [("optimizer", 1, 100)]), (990, [])]
)
def test_an_optimizers_scratch_saves_no_more_than_the_next_phase_allows(backward, expected):
    made = with_lines(landmarks={Origin.MAKES_OPTIMIZER: {1: 1}})
    alive(made, (3, "temporary", 250, {"in_optimizer": True}), phase="optimizer", phases={"backward": backward * MB})
    assert verdicts(made) == expected


@pytest.mark.parametrize("has_views", [False, True])
def test_buckets_are_edited_where_ddp_was_made(has_views):
    made = with_lines(landmarks={Origin.MAKES_DDP: {1: 1}}, has_bucket_views=has_views)
    first, rebuilt = {"origin": Origin.BUCKETS}, {"origin": Origin.BUCKETS, "in_module": True}
    alive(made, (2, "other", 200, first), (3, "other", 200, rebuilt), (2, "parameter", 500, {}))
    assert verdicts(made) == [("ddp_buckets", 1, 200)] * (not has_views)


@pytest.mark.parametrize(
    ("others", "edit", "remedy"),
    [
        ([{"stream": 7, "stream_setter": 3}], 3, "current stream"),
        ([{"pool": 1, "stream": 7, "stream_setter": 3}, {"pool": 2, "stream": 7, "stream_setter": 3}], 3, "pool="),
        ([{}], None, "expandable_segments"),
    ],
)
def test_a_reserve_far_above_the_peak(others, edit, remedy):
    made, spare = with_lines(), [Segments(2, 900 * MB, 0, **fields) for fields in others]
    made.devices[GPU].reserve = [Segments(1, 1000 * MB, 1000 * MB), *spare]
    made.devices[GPU].peak_reserved = (1000 + 900 * len(spare)) * MB
    assert verdicts(made) == [("reserve", edit, 900)] and remedy in findings(made)[0]["remedy"]


@pytest.mark.parametrize(("pool", "found"), [(None, []), (0, [("reserve", None, 900)])])
def test_a_graph_hides_the_reserves_cause_only_where_torch_does_not_tell_pools_apart(pool, found):
    made = with_lines(landmarks={Origin.CAPTURES_GRAPH: {2: 1}})
    made.devices[GPU].reserve = [Segments(1, 1000 * MB, 1000 * MB, pool=pool), Segments(2, 900 * MB, 0, pool=pool)]
    made.devices[GPU].peak_reserved = 1900 * MB
    assert verdicts(made) == found


@pytest.mark.parametrize("is_rank", [True, False])
def test_a_rank_that_allocates_on_another_card(is_rank):
    made = with_lines(is_one_of_several=is_rank)
    made.devices["cuda:1"] = DeviceHistory(
        0, 0, MB, MB, at_peak=Census(MB, "forward", 0, 1, [Blocks(1, "other", MB)]), ran_model=True
    )
    alive(made, (2, "other", 300, {"origin": Origin.LOADED}))
    assert verdicts(made) == [("wrong_device", 2, 300)] * is_rank


def test_weights_are_one_share_and_the_kinds_add_up():
    made = with_lines()
    alive(made, (1, "parameter", 300, {"count": 3}), (2, "parameter", 200, {}), (2, "activation", 100, {}))
    document = figures.document(made)
    device = document["devices"][GPU]
    shares = [(one["name"], one["bytes"] // MB, one["count"]) for one in device["at_peak_shares"]]
    assert shares == [("weights", 500, 4), ("older", 400, None), (None, 100, 1)]
    assert sum(device["at_peak_kinds"].values()) == device["peak"] and is_sound(document)
