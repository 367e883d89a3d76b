"""A serving engine in words: how it divided its card, or why it did not start."""

from __future__ import annotations

from line_memprof.data.profile import ProfileData
from line_memprof.data.schema import Serving
from line_memprof.sizes import in_both_units, readable

_PARTS = {
    "weights": "weights",
    "activations": "activations of its largest batch",
    "cuda_graphs": "CUDA graphs",
    "outside_torch": "outside torch: the context, kernels and NCCL",
    "kv_cache_bytes": "KV cache, which fills the rest of its share by design",
}
_ENGINES_OWN = ("engine_weights", "engine_cache")


def sentences(profile: ProfileData) -> list[str]:
    """There are none if the process has no engine."""
    document = profile.document
    if (serving := document.get("serving")) is None:
        return []
    if "refusal" in serving or (serving["has_own_process"] and any(error["fatal"] for error in document["ooms"])):
        return [cause(serving, capacity_of(profile))]
    if not serving["has_own_process"]:
        return [*_capacity(serving), *_shares(profile, serving)]
    return [*_capacity(serving), *division(serving, capacity_of(profile))]


def capacity_of(profile: ProfileData) -> int | None:
    device = profile.document["devices"].get(profile.document["serving"]["device"])
    return device["footprint"]["capacity"] if device and "footprint" in device else None


def holding(serving: Serving) -> str:
    tokens, requests, length = serving["kv_cache_tokens"], serving["full_requests"], serving["options"]["max_model_len"]
    return f"{tokens:,} tokens, or {requests:,.1f} requests of {length:,}" if requests else "nothing"


def _capacity(serving: Serving) -> list[str]:
    return [f"The KV cache of {serving['engine']} holds {holding(serving)}."] if serving["full_requests"] else []


def division(serving: Serving, capacity: int | None) -> list[str]:
    if serving["kv_cache_bytes"] == 0:
        return []
    known = {words: size for key, words in _PARTS.items() if isinstance(size := serving.get(key), int)}
    if capacity and len(known) == len(_PARTS):
        share = serving["options"]["gpu_memory_utilization"]
        known[f"left over, and small buffers (its share is {share:.0%})"] = max(capacity - sum(known.values()), 0)
    return [f"{readable(size):>11} {size / 2**30:6.2f} GiB  {words}" for words, size in known.items()]


def _shares(profile: ProfileData, serving: Serving) -> list[str]:
    device = profile.document["devices"].get(serving["device"])
    if not (device and device["peak"] and serving["weights"] and serving["kv_cache_bytes"] is not None):
        return []
    awake = sum(share["bytes"] for share in device.get("at_peak_shares", ()) if share["name"] in _ENGINES_OWN)
    outside = " Its cache is outside torch's allocator, and not in that peak." * serving["sizes_cache_last"]
    weights, cache, rest = map(readable, (serving["weights"], serving["kv_cache_bytes"], device["peak"] - awake))
    return [
        f"The engine takes {weights} for weights and {cache} for its cache.",
        f"At the peak it held {readable(awake)}, and the rest of the program {rest}.{outside}",
    ]


def cause(serving: Serving, capacity: int | None) -> str:
    """For an engine that failed for lack of memory."""
    refusal, weights, budget = serving.get("refusal"), serving["weights"], serving["budget"]
    if weights and capacity and weights > capacity:
        return f"The weights alone take {in_both_units(weights)}, which is more than the card has."
    if refusal is None:
        return f"Memory ran out {_stage(serving)}."
    if not (weights and budget and refusal["room"] is not None):
        return f"The card has too little free for the engine's share. {serving['engine']} says: {refusal['message']}"
    taken = f"the weights take {in_both_units(weights)} of the {in_both_units(budget)} that the engine may use"
    if not refusal["needed"]:
        return f"No room is left for the KV cache: {taken}, and its largest batch takes the rest."
    longest = f" That is enough for {refusal['longest_length']:,} tokens." * bool(refusal["longest_length"])
    return (
        f"One request of {serving['options']['max_model_len']:,} tokens needs a KV cache of "
        f"{in_both_units(refusal['needed'])}. "
        f"Only {in_both_units(refusal['room'])} is left for it, since {taken}.{longest}"
    )


def _stage(serving: Serving) -> str:
    if serving["weights"] is None:
        return "while the weights were loading"
    if serving["outside_torch"] is None:
        return "in the first batch, before there was any KV cache"
    if serving["kv_cache_bytes"] is None:
        return "as the KV cache was being made"
    doing = "while CUDA graphs were captured" if serving["cuda_graphs"] is None else "in its largest batch"
    return f"{doing}, after the KV cache had taken {in_both_units(serving['kv_cache_bytes'])}"
