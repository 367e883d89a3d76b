"""Makes DDP's peak the same in every dry run.

NCCL's watchdog thread keeps each collective's tensors until it next looks, up to a tenth of a second later. So whether
DDP's first buckets are gone when it makes its final ones depends on timing, unless we wait for that thread.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable
from types import ModuleType
from typing import Any

from line_memprof import internals, patches
from line_memprof.import_hook import when_imported

_MOST_WAITS = 8  # a model with unused parameters never rebuilds its buckets


def install() -> None:
    when_imported("torch.distributed", _wait_before_rebuilding)


def _wait_before_rebuilding(distributed: ModuleType) -> None:
    if not distributed.is_available():
        return
    if (wait := internals.WAIT_FOR_COLLECTIVES.require()) is None:
        return
    waits: Counter[int] = Counter()  # by a reducer's id

    def rebuild_after_waiting(rebuild: Callable[[Any], Any], reducer: Any) -> Any:
        if waits[id(reducer)] < _MOST_WAITS and distributed.is_initialized():
            waits[id(reducer)] += 1
            with contextlib.suppress(RuntimeError):  # other backends have no watchdog
                wait(distributed.group.WORLD)
        return rebuild(reducer)

    patches.REBUILD_BUCKETS.wrap_in(rebuild_after_waiting, distributed)
