"""Asks what holds a leak while it is growing. By the end of a run, the function that held it has often returned."""

from __future__ import annotations

import time
from collections.abc import Iterable

from line_memprof.data.blocks import Origin
from line_memprof.data.recording import Grip, Keeper
from line_memprof.sources.live.holders import find_keepers
from line_memprof.sources.live.locations import LedgerStruct
from line_memprof.tracing.watchlist import Watchlist

_SECONDS_IN_THE_RUN, _SECONDS_AT_THE_END = 2.0, 3.0
_MOST_TRIES = 2
# By the end, the list that really leaked may be inside a dead model on a cycle, or behind the error that ended the run.
_MAY_COME_LATE = (Grip.CYCLE, Grip.TRACEBACK, Grip.SEARCH_FAILED)


class LeakWatch:
    def __init__(self, watchlist: Watchlist) -> None:
        self._watchlist = watchlist
        self._keepers: dict[int, Keeper] = {}  # by path
        self._tries: dict[int, int] = {}
        self._seconds_left = _SECONDS_IN_THE_RUN

    def look(self, model_threads: int) -> None:
        """Inside one of the program's calls. It searches only if a path is newly suspect, and for a bounded time."""
        if self._seconds_left <= 0:
            return
        growing = (one["path"] for one in self._watchlist.tracer.growth() if _is_suspect(one))
        suspects = [path for path in growing if self._is_worth_a_search(path, model_threads)]
        if not suspects:
            return
        began = time.monotonic()
        self._tries.update({path: self._tries.get(path, 0) + 1 for path in suspects})
        self._keepers |= find_keepers(self._watchlist, suspects, self._seconds_left / 2, thorough=False)
        self._seconds_left -= time.monotonic() - began

    def _is_worth_a_search(self, path: int, model_threads: int) -> bool:
        """Among other threads' work, an early search finds too few blocks to show a leak, so later ones follow."""
        tries = self._tries.get(path, 0)
        return tries < 2 * _MOST_TRIES if model_threads > 1 else tries < _MOST_TRIES and path not in self._keepers

    def keepers_of(self, paths: Iterable[int], *, may_search: bool) -> dict[int, Keeper]:
        """What holds each path's blocks now, or else what held them during the run."""
        if not (wanted := list(paths)):
            return {}
        thorough = not self._keepers.keys() >= set(wanted)  # searching every library's objects takes seconds
        now = find_keepers(self._watchlist, wanted, _SECONDS_AT_THE_END, thorough=thorough) if may_search else {}
        sure = {path: keeper for path, keeper in now.items() if keeper.grip not in _MAY_COME_LATE}
        found = now | self._keepers | sure
        return {path: found[path] for path in wanted if path in found}


def _is_suspect(report: LedgerStruct) -> bool:
    """Looser than analysis/findings/growth.py, which judges the whole run."""
    growth = report["growth"]
    is_large = growth["high"] - growth["first_rise_bytes"] >= 2**20 or growth["block_rises"] >= 100
    is_cache = report["in_module"] and growth["block_rises"] < 2 and not growth["training_rises"]
    is_named = report["origin"] in (Origin.KEY_VALUE_CACHE, Origin.EVALUATION_OUTPUTS)
    return bool(growth["turn_rises"] >= 3 and is_large and not is_cache and not is_named)
