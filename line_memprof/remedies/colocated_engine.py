"""Has a serving engine that shares a trainer's card sleep while the trainer works, or take a smaller share."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.editing.edits import EditKind
from line_memprof.remedies._way import Evidence, Way, setting

_SLEEP, _SHARE = "vllm_enable_sleep_mode", "vllm_gpu_memory_utilization"
_SPARE_REQUESTS = 8


def ways(evidence: Evidence) -> Iterator[Way]:
    serving = evidence.document.get("serving")
    calls = [call for call in evidence.calls("training_arguments") if call.options.get(_SHARE)]
    if not (serving and calls and serving["budget"] and serving["kv_cache_bytes"] and serving["full_requests"]):
        return
    if calls[0].options[_SLEEP] is False:
        yield Way(propose=setting(EditKind("engine_sleeps"), calls, **{_SLEEP: True}))
    spare = serving["kv_cache_bytes"] * (1 - _SPARE_REQUESTS / serving["full_requests"])
    share = round(calls[0].options[_SHARE] * (1 - min(spare, serving["kv_cache_bytes"] * 0.75) / serving["budget"]), 2)
    if share < calls[0].options[_SHARE]:
        kind = EditKind("engine_share").with_effect("fewer answers are generated at one time, which may change them")
        yield Way(propose=setting(kind, calls, **{_SHARE: share}))
