"""What instrumented code calls. Each hook first steps aside for torch.compile, which traces it to nothing."""

from __future__ import annotations

import collections
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

from line_memprof.abridging import batches, instrumenting, shapes
from line_memprof.abridging.abridger import Abridger, Stop
from line_memprof.abridging.instrumenting import Site
from line_memprof.abridging.items import Items
from line_memprof.abridging.loop import Loop
from line_memprof.abridging.trends import Kind
from line_memprof.import_hook import when_imported
from line_memprof.tracing._tracer import Tracer

T = TypeVar("T")

_MOST_MEMBERS = 1000
_LONGEST_LIST = 10**7

_abridger: Abridger
_steps_aside: Callable[[], bool] = lambda: True  # noqa: E731  # the fork server has no abridger
_loops: dict[Site, Loop] = {}
_left_operands: dict[Site, Any] = {}  # numbers, and for an index the places worth visiting. Never a tensor


def install(tracer: Tracer, stop: Stop) -> Abridger:
    global _abridger, _steps_aside
    _abridger, _steps_aside = Abridger(tracer, stop), bool  # which gives False, until torch is imported
    instrumenting.install()
    batches.install(_abridger)
    when_imported("torch", _know_compiler)
    return _abridger


def _know_compiler(torch: ModuleType) -> None:
    global _steps_aside
    _steps_aside = torch.compiler.is_dynamo_compiling


def _started(site: Site) -> Loop:
    loop = _loops[site] = _loops.get(site) or Loop(site, _abridger)
    loop.start()
    return loop


def items(site: Site, iterable: Any) -> Any:
    if _steps_aside() or not _abridger.may_listen():
        return iterable
    return Items(iterable, _started(site), _abridger)


def begin(site: Site) -> None:
    if not _steps_aside() and _abridger.may_listen():
        _started(site)


def goes_on(site: Site) -> bool:
    if _steps_aside() or site not in _loops or not _abridger.may_listen():
        return True
    loop = _loops[site]
    if passes := loop.begin_pass():
        loop.jump(passes, loop.counters())
    if loop.is_over and site[0] == "endless loop":
        _abridger.stop(is_complete=True)
    return not loop.is_over


def enter(site: Site, line: int) -> None:
    if not _steps_aside():
        _abridger.entered.add((site[1], line))


def left(site: Site, value: T) -> T:
    if _steps_aside() or not _abridger.is_listening:
        return value
    if site[0] == "index":
        _left_operands[site] = _abridger.places_to_visit(site, value)
    elif type(value) in (int, float):
        _left_operands[site] = value
    return value


def right(site: Site, value: Any) -> Any:
    if _steps_aside() or site not in _left_operands:
        return value
    first, kind = _left_operands.pop(site), site[0]
    # One helper may compare several counters, each for another caller.
    caller = sys._getframe(1).f_back
    key = site, caller and caller.f_lineno
    if kind == "limit" and type(value) in (int, float):
        _abridger.note(key, Kind.LIMIT, first - value, (0,))
    elif kind == "period" and type(first) is type(value) is int and value > 1:
        _abridger.note(key, Kind.PERIOD, first, (value,))
    elif kind == "member" and type(value) in (list, tuple, set, frozenset, dict, range) and len(value) <= _MOST_MEMBERS:
        _abridger.note(key, Kind.LIMIT, first, tuple(member for member in value if type(member) is int))
    elif kind == "index" and type(value) is int:
        _abridger.note(key, Kind.INDEX, value, first)
    return value


def count(site: Site, owner: object, value: Any, amount: Any) -> Any:
    """Gives the amount to add to a counter, or to take from it. After a jump, that includes the skipped passes'."""
    if _steps_aside() or not (type(value) is type(amount) is int and _abridger.is_listening):
        return amount
    key, sign = (site, id(owner)), 1 if site[0] == "count up" else -1
    amount += sign * round(_abridger.owed.pop(key, 0))
    _abridger.note(key, Kind.COUNTER, value + sign * amount)
    return amount


def added(site: Site, collection: Any) -> None:
    """After a jump, a list gets its latest entries again for each skipped pass. So whatever joins or counts them later
    sees the real length."""
    if _steps_aside() or not _abridger.is_listening:
        return
    key = site, id(collection)
    if type(collection) is list:
        if (owed := min(round(_abridger.owed.pop(key, 0)), _LONGEST_LIST)) > 0 and collection:
            latest = collection[-max(len(collection) - int(_abridger.readings[key].value), 1) :]
            collection += (latest * -(-owed // len(latest)))[:owed]
        _abridger.note(key, Kind.COUNTER, len(collection))
    elif type(collection) is collections.deque and collection.maxlen and shapes.measure(collection[-1]).is_on_gpu:
        _abridger.note(key, Kind.BOUNDED, len(collection), (collection.maxlen,))
