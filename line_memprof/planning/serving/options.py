"""The options that make an engine start or give its cache more room, with what each should gain."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from line_memprof.analysis import verdict
from line_memprof.data.calls import Call
from line_memprof.data.schema import Serving
from line_memprof.editing.editor import Editor
from line_memprof.editing.edits import EditKind, Harm, Proposal
from line_memprof.engines import vllm

_GOOD_SHARE, _STEP_OF_SHARE = 0.95, 0.05
_FEWER = 4  # times
_LEAST_SEQUENCES, _LEAST_TOKENS, _SMALL_GRAPHS = 16, 2048, 64
_ROUND_LENGTH = 1024
_USUAL_NEED = 2**31  # beside the weights, where the engine has not got far enough to say


class Option(NamedTuple):
    kind: EditKind
    values: dict[str, Any]
    cost: str
    gain: float  # of room for the cache. It only chooses what to run, and is infinite where there is no telling


def shortfall(serving: Serving) -> int:
    refusal = serving.get("refusal")
    if refusal and refusal["needed"] and refusal["room"] is not None:
        return refusal["needed"] - refusal["room"]
    if refusal and serving["weights"] and serving["budget"]:
        return max(serving["weights"] + _USUAL_NEED - serving["budget"], 1 - (refusal["room"] or 0))
    return 1


def options_for(serving: Serving, capacity: int, beside: int, *, ran_out: bool) -> Iterator[Option]:
    """From the least harmful. `beside` is what the job's other processes take of the card."""
    now, refusal = serving["options"], serving.get("refusal")
    share = now["gpu_memory_utilization"]
    # Then its cache has left too little of the card, or the card had less free than its share.
    is_overfull = ran_out and (serving["budget"] is None or (not refusal and serving["outside_torch"] is not None))
    most = round(_GOOD_SHARE - beside / capacity, 2)
    if is_overfull and (lower := min(round(share - _STEP_OF_SHARE, 2), most)) > 0:
        yield Option(EditKind("memory_share"), {"gpu_memory_utilization": lower}, "a smaller cache", math.inf)
    elif share < most:
        # A low share is there to leave room for something else, so it rises no more than it has to.
        enough = round(share + shortfall(serving) / capacity + _STEP_OF_SHARE, 2)
        higher, cost = min(enough, most) if refusal else most, "less of the card is left for other programs"
        yield Option(EditKind("memory_share"), {"gpu_memory_utilization": higher}, cost, (most - share) * capacity)
    yield from _for_smaller_batches(serving)
    length = now[vllm.LENGTH]
    if refusal and (longest := refusal["longest_length"] or 0) >= _ROUND_LENGTH:
        spare = min(verdict.CLOSE_SHARE * capacity / (refusal["room"] or 1), 0.5)  # of the room, for a sure fit
        yield _shorter(int(longest * (1 - spare)) // _ROUND_LENGTH * _ROUND_LENGTH or _ROUND_LENGTH, math.inf)
    elif not ran_out and length >= _FEWER * _ROUND_LENGTH:
        yield _shorter(length // _FEWER, 0)
    if now["kv_cache_dtype"] == "auto":
        kind = EditKind("fp8_cache", Harm.LOWER_PRECISION, "keys and values are kept in 8 bits")
        yield Option(kind, {"kv_cache_dtype": "fp8"}, "none", (refusal["needed"] or 0) / 2 if refusal else 0)
    if now["quantization"] is None:
        kind = EditKind("quantize", Harm.APPROXIMATION, "the weights are kept in 8 bits")
        yield Option(kind, {"quantization": "fp8"}, "none", 0.45 * (serving["weights"] or math.inf))


def _for_smaller_batches(serving: Serving) -> Iterator[Option]:
    now, activations = serving["options"], serving["activations"] or (math.inf if "refusal" not in serving else 0)
    if (sequences := now["max_num_seqs"] // _FEWER) >= _LEAST_SEQUENCES:
        values = {"max_num_seqs": sequences}
        if now["max_num_batched_tokens"] > _LEAST_TOKENS and now["enable_chunked_prefill"]:
            values["max_num_batched_tokens"] = _LEAST_TOKENS
        cost = f"at most {sequences} requests run at one time"
        yield Option(EditKind("fewer_sequences"), values, cost, activations * (1 - 1 / _FEWER))
    if not now["enforce_eager"] and now["max_cudagraph_capture_size"] > _SMALL_GRAPHS:
        cost = f"batches of over {_SMALL_GRAPHS} tokens run more slowly"
        yield Option(
            EditKind("smaller_graphs"),
            {"max_cudagraph_capture_size": _SMALL_GRAPHS},
            cost,
            (serving["cuda_graphs"] or 0) / 2,
        )


def _shorter(length: int, gain: float) -> Option:
    kind = EditKind("shorter_length", Harm.SLIGHT, f"requests of over {length:,} tokens are refused")
    return Option(kind, {vllm.LENGTH: length}, "none", gain)


def as_edit(option: Option, calls: list[Call], editor: Editor) -> Proposal:
    """TRL has the options that it passes on under names of its own."""
    trls = {f"vllm_{name}".replace("_len", "_length"): value for name, value in option.values.items()}
    trainers = [one for one in calls if one.what == "training_arguments" and trls.keys() <= one.options.keys()]
    if trainers := [one for one in trainers if trls.keys() <= set(one.options["accepts"].split())]:
        return editor.set_options(option.kind, (trainers, trls))
    engines = [_as_written(one, editor) for one in calls if one.what == "serving_engine"]
    return editor.set_options(option.kind, (engines, option.values))


def _as_written(call: Call, editor: Editor) -> Call:
    """`LLM` passes its keywords on, so a call of it counts as the one that sets them."""
    found = editor.call_at(call.stack[0]) if call.stack else None
    is_given_options = found is not None and found[0].called_name(found[1]) in vllm.CLASSES_GIVEN_OPTIONS
    return dataclasses.replace(call, is_direct=is_given_options)
