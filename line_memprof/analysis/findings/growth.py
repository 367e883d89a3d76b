"""Lines whose live bytes keep rising, and those whose bytes pile up in each epoch."""

from __future__ import annotations

from collections import defaultdict

from line_memprof import statements
from line_memprof.analysis import paths
from line_memprof.analysis.findings.notable import LEAST_BYTES, died_before_backward, sees_all_reads
from line_memprof.data.blocks import Origin
from line_memprof.data.findings import Accumulation, Finding, Growth
from line_memprof.data.places import line_key
from line_memprof.data.recording import DeviceHistory, Grip, Holding, Keeper, Recording, Trend
from line_memprof.data.schema import Place

_FEWEST_RISES = 4
_FEWEST_TURNS = 3
_FEWEST_EQUAL_RISES = 16
_FEWEST_SMALL_BLOCKS = 200
_NOTABLE_SHARE = 0.01  # of the peak
_ACCUMULATED_SHARE = 0.2
_HAVE_THEIR_OWN_FINDING = (Origin.KEY_VALUE_CACHE, Origin.EVALUATION_OUTPUTS)


def climbs(recording: Recording) -> list[tuple[int, str]]:
    """Paths and devices. A source that can search the heap is asked what keeps these alive, before `find` is called."""
    return [
        (index, device)
        for index, path in enumerate(recording.paths)
        for device, holding in path.holdings.items()
        if holding.trend and path.location is not None and holding.trend.origin not in _HAVE_THEIR_OWN_FINDING
        if _grows(recording, index, holding, holding.trend, recording.devices[device])
        or _piles_up(recording, index, holding, holding.trend, recording.devices[device])
    ]


def find(recording: Recording) -> list[Finding]:
    """One leak often makes many lines grow, as when a graph is kept. They share a line to edit, and so a finding."""
    causes: dict[tuple[object, str, Grip, bool], dict[int, Trend]] = defaultdict(dict)
    for path, device in climbs(recording):
        holding = recording.paths[path].holdings[device]
        assert holding.trend
        if _may_be_unfinished_work(recording, path, holding.trend):
            continue
        held_by, edit = _holder_and_edit(recording, path, holding.trend)
        grows = _grows(recording, path, holding, holding.trend, recording.devices[device])
        causes[line_key(edit) if edit else path, device, held_by, grows][path] = holding.trend
    return [
        (_growth if grows else _accumulation)(recording, device, trends)
        for (_, device, _, grows), trends in causes.items()
    ]


def _may_be_unfinished_work(recording: Recording, path: int, trend: Trend) -> bool:
    """A reading includes the blocks that other threads are still working on, so chance alone gives a few new highs.

    A leak goes on rising after that, or is seen in a variable that holds more than a block for each thread.
    """
    if (threads := recording.model_threads) <= 1:
        return False
    keeper = recording.keepers.get(path)
    is_seen = keeper is not None and keeper.blocks >= threads + _FEWEST_RISES
    return not is_seen and max(trend.rises, trend.earlier_turn_rises) < _FEWEST_RISES * threads


def _growth(recording: Recording, device: str, trends: dict[int, Trend]) -> Finding:
    per_pass = sum(map(_bytes_per_pass, trends.values()))
    largest = max(trends, key=lambda path: trends[path].high)
    held_by, edit = _holder_and_edit(recording, largest, trends[largest])
    keeper = _keeper(recording, largest, trends[largest])
    return Growth(
        place=paths.locations_on(recording, largest)[0].place,
        edit=edit,
        device=device,
        bytes=sum(map(_bytes_gained, trends.values())),
        held_by=held_by,
        bytes_per_pass=per_pass,
        passes=trends[largest].passes,
        caller=paths.caller_of(recording, largest),
        other_lines=len({recording.paths[path].location for path in trends}) - 1,
        keeper=keeper,
        awaits_backward=died_before_backward(recording, largest),
        is_mistake=not (keeper and keeper.is_bounded) and not _is_cache(recording, largest, held_by),
    )


def _is_cache(recording: Recording, path: int, held_by: Grip) -> bool:
    """It gets longer, but each pass needs what is in it."""
    line = paths.locations_on(recording, path)[0]
    source, start = line.function["source"], line.function["source_start"]
    return held_by is Grip.OWN_RESULT and statements.is_used_meanwhile(source, start, line.lineno)


def _accumulation(recording: Recording, device: str, trends: dict[int, Trend]) -> Finding:
    sizes = {path: recording.paths[path].holdings[device].at_peak for path in trends}
    largest = max(sizes, key=lambda path: sizes[path])
    held_by, edit = _holder_and_edit(recording, largest, trends[largest])
    return Accumulation(
        place=paths.locations_on(recording, largest)[0].place,
        edit=edit,
        device=device,
        bytes=sum(sizes.values()),
        held_by=held_by,
        passes=max(trends[largest].turn_rises, trends[largest].earlier_turn_rises) + 1,
        keeper=_keeper(recording, largest, trends[largest]),
        is_mistake=not _is_cache(recording, largest, held_by),
    )


def _keeper(recording: Recording, path: int, trend: Trend) -> Keeper | None:
    """A cycle through `.grad` is in torch's C++, so a cycle of Python objects beside it is not the cause."""
    keeper = recording.keepers.get(path)
    is_beside = keeper and keeper.grip is Grip.CYCLE and _follows_create_graph(recording, trend)
    return None if is_beside else keeper


def _follows_create_graph(recording: Recording, trend: Trend) -> bool:
    calls = sum(recording.landmarks.get(Origin.CREATES_GRAPH, {}).values())
    return calls >= trend.training_rises >= _FEWEST_TURNS


def _holder_and_edit(recording: Recording, path: int, trend: Trend) -> tuple[Grip, Place | None]:
    own = paths.caller_of(recording, path) or paths.users_line(recording, path)
    keeper = _keeper(recording, path, trend)
    if keeper is None and _follows_create_graph(recording, trend):
        return Grip.GRADIENT_CYCLE, paths.landmark(recording, Origin.CREATES_GRAPH)
    if keeper and keeper.grip is Grip.HOOK:
        return Grip.HOOK, paths.landmark(recording, Origin.ADDS_HOOK) or own
    if not _adds_blocks(trend):
        return Grip.OWN_RESULT, own
    if keeper is None:
        return Grip.NOT_FOUND, own
    if keeper.grip is Grip.GRAPH and _is_only_replaced(keeper) and (carrier := _line_that_carries(recording, path)):
        return Grip.GRAPH, carrier
    return keeper.grip, keeper.stored_at.place if keeper.stored_at else own


def _is_only_replaced(keeper: Keeper) -> bool:
    """Then the variable has only the latest graph, and something else chains that to the earlier ones."""
    line = keeper.stored_at
    return line is None or statements.replaces(line.function["source"], line.function["source_start"], line.lineno)


def _line_that_carries(recording: Recording, path: int) -> Place | None:
    """The user's line that hands its result to its own next pass, as with a recurrent network's state."""
    place = _line_that_feeds_itself(recording, path)
    return place if place == paths.users_line(recording, path) else None


def _bytes_per_pass(trend: Trend) -> int:
    # It is counted from after the first rise, which includes whatever one pass always hands to the next.
    return round((trend.high - trend.first_rise_bytes) / (trend.last_rise - trend.first_rise))


def _bytes_gained(trend: Trend) -> int:
    """A level is read as a pass begins, so the last pass's own gain is added."""
    return (
        trend.high
        - trend.first_rise_bytes
        + min(trend.first_rise_bytes - trend.base, _bytes_per_pass(trend))
        + _bytes_per_pass(trend)
    )


def _grows(recording: Recording, path: int, holding: Holding, trend: Trend, history: DeviceHistory) -> bool:
    if not (_keeps_rising(trend) and _is_notable(trend, history)):
        return False
    if not (_adds_blocks(trend) or _joins_its_result(recording, path, trend)):
        return False
    if trend.in_module and trend.turn_rises < trend.rises - 1 and died_before_backward(recording, path):
        return False  # they are the activations of one forward pass, whose layers are called one by one
    if trend.rises <= sum(recording.landmarks.get(Origin.CAPTURES_GRAPH, {}).values()):
        return False  # each CUDA graph needs inputs and outputs of its own
    return trend.turn_rises >= _FEWEST_TURNS or _is_the_programs_own_loop(recording, path, holding, trend, history)


def _piles_up(recording: Recording, path: int, holding: Holding, trend: Trend, history: DeviceHistory) -> bool:
    """As a list of one epoch's predictions does. The climb never passes its earlier high, so it is not growth."""
    is_large = holding.at_peak >= max(LEAST_BYTES, _ACCUMULATED_SHARE * (history.peak or 0))
    if trend.earlier_turn_rises < _FEWEST_RISES or holding.is_model or not is_large:
        return False
    return 2 * holding.at_peak >= trend.earlier_high and (
        _adds_blocks(trend) or _joins_its_result(recording, path, trend)
    )


def _keeps_rising(trend: Trend) -> bool:
    """False of a warm-up, which levels off, and of a list that is emptied every epoch, which never passes its high."""
    if trend.rises < _FEWEST_RISES or trend.high <= trend.earlier_high:
        return False
    climb = trend.last_rise - trend.first_rise
    usual_gap = climb / (trend.rises - 1)
    # A reading includes what other threads are working on. After one that is too high, a leak takes a while to pass it.
    passes_to_catch_up = min(trend.largest_rise / max(_bytes_per_pass(trend), 1), climb / 8)
    return trend.passes - trend.last_rise <= 2 * max(usual_gap, passes_to_catch_up)


def _is_notable(trend: Trend, history: DeviceHistory) -> bool:
    if min(trend.block_rises, trend.turn_rises) >= _FEWEST_SMALL_BLOCKS:
        return True
    # The first rise is left out since it includes workspaces. So is the largest, since one big block is not a trend.
    gained = trend.high - trend.first_rise_bytes - trend.largest_rise
    is_steep = gained >= LEAST_BYTES * (trend.last_rise - trend.first_rise - 1)
    return gained >= LEAST_BYTES and (is_steep or gained >= _NOTABLE_SHARE * (history.peak or 0))


def _adds_blocks(trend: Trend) -> bool:
    return max(trend.block_rises, trend.earlier_block_rises) >= _FEWEST_RISES


def _joins_its_result(recording: Recording, path: int, trend: Trend) -> bool:
    """One tensor that gets longer is a batch, unless it is made from the last one. In a model that only infers, it is
    then a cache of keys or values."""
    if trend.in_module and trend.training_rises < _FEWEST_TURNS:
        return False
    return _line_that_feeds_itself(recording, path) is not None


def _line_that_feeds_itself(recording: Recording, path: int) -> Place | None:
    for line in paths.locations_on(recording, path)[:2]:
        known = statements.statements_in(line.function["source"], line.function["source_start"])
        if statements.feeds_itself(known, line.lineno):
            return line.place
    return None


def _is_the_programs_own_loop(
    recording: Recording, path: int, holding: Holding, trend: Trend, history: DeviceHistory
) -> bool:
    """For a climb during which no model ran. Most such loops are over layers or weights, or load data."""
    if holding.is_model or paths.locations_on(recording, path)[0].function["library"]:
        return False
    if trend.last_event < history.events / 2:  # the real work came after it, and would read what was set up for it
        blocks = [one for one in (history.at_peak.blocks if history.at_peak else ()) if one.path == path]
        return sees_all_reads(recording) and sum(one.count for one in blocks if one.is_unread) >= trend.rises
    if not history.ran_model or any(one.fatal and one.path == path for one in recording.failures):
        return True
    is_last = trend.turns == recording.turns and trend.rises >= _FEWEST_EQUAL_RISES
    return is_last and trend.largest_rise == _bytes_per_pass(trend) and not _copies_weights(trend, history)


def _copies_weights(trend: Trend, history: DeviceHistory) -> bool:
    weights = (one for one in (history.at_peak.blocks if history.at_peak else ()) if one.kind == "parameter")
    return sum(one.count for one in weights if one.block_bytes == trend.largest_rise) >= trend.rises
