"""A peak or a failure in words: when it was, and what was alive."""

from __future__ import annotations

from datetime import datetime, timedelta
from itertools import groupby

from line_memprof.data.places import line_key, short_path, short_place
from line_memprof.data.profile import ProfileData, room_for_allocator
from line_memprof.data.schema import GraphPools, OutOfMemory, Place, Quote, Share, TensorGroup
from line_memprof.reports.layout import WIDTH, Row, quote_rows
from line_memprof.sizes import in_both_units, readable, shape_text
from line_memprof.terminal import Styled

_PHASES = {
    "setup": "in setup, before any module was called",
    "forward": "in a forward pass",
    "backward": "in a backward pass",
    "optimizer": "in the optimizer's step",
    "inference": "in inference or evaluation",
}
_NAMES = {
    "cublas_workspaces": "cuBLAS workspaces",
    "cudnn_workspace": "cuDNN workspace",
    "ddp_buckets": "DDP's buckets",
    "fsdp_gathered_parameters": "FSDP's gathered parameters",
    "fsdp_unsharded_gradients": "FSDP's unsharded gradients",
    "autocast_weights": "autocast's copies of weights",
    "key_value_cache": "key-value cache",
    "engine_cache": "the engine's KV cache",
    "engine_weights": "the engine's weights",
    "checkpoint": "a loaded checkpoint",
    "loaded_tensors": "tensors loaded from a file",
    "weight_copies": "copies of weights",
    "evaluation_outputs": "evaluation's joined outputs",
    "compiler_scratch": "torch.compile's scratch",
    "autotuning": "autotuning's trial tensors",
    "unprofiled": "allocated outside profiled lines",
    "older": "allocated while the profiler was off",
}
_TITLES = {
    **_NAMES,
    "older": "older memory",
    "intermediate": "huge intermediate",
    "idle": "idle memory",
    "optimizer": "optimizer's scratch",
    "attention": "attention scores",
}
_MOST_SHARES, _MOST_TENSORS, _MOST_FILLERS = 8, 2, 3
_ROOM_FOR_DETAIL = 16  # rows
_LONG_RUN_SECONDS = 120
_NOTABLE_PINNED = 2**20


def when(phase: str, step: int) -> str:
    return _PHASES.get(phase, phase) + (f", after {step:,} optimizer step{'s' * (step > 1)}" if step else "")


def clock(profile: ProfileData, seconds: float | None) -> str:
    """The time of day, for a run that is long enough to have a log."""
    run = profile.document.get("run")
    if not run or seconds is None or run["seconds"] < _LONG_RUN_SECONDS:
        return ""
    time = (datetime.fromisoformat(run["started"]) + timedelta(seconds=seconds)).astimezone()
    return f", at {time:%Y-%m-%d %H:%M:%S %Z}"


def stack(places: list[Place]) -> list[str]:
    """One row, or none. The user's lines and the innermost one are the last to be left out."""
    places = [next(same) for _, same in groupby(places, short_place)]  # a comprehension is on its function's line
    names = [short_place(place) for place in places]
    is_library = [short_path(place["file"]) != place["file"] and "-packages/" in place["file"] for place in places]
    by_need = sorted(range(len(names) - 1), key=lambda at: (not is_library[at], at == 0, at))
    for left_out in range(len(names)):
        hidden = set(by_need[:left_out])
        kept = [
            "..." if at in hidden else name for at, name in enumerate(names) if not (at in hidden and at - 1 in hidden)
        ]
        if len(text := "stack: " + " > ".join(kept)) <= WIDTH - 2:
            break
    return [text] if names else []


def kinds(sizes: dict[str, int]) -> str:
    return ", ".join(f"{readable(size)} {kind}" for kind, size in sizes.items() if size)


def graph_pools(pools: GraphPools) -> str:
    name = "CUDA graph pool" if pools["count"] == 1 else f"{pools['count']} CUDA graph pools"
    text, parts = f"{name}: {readable(pools['reserved'])} reserved", pools["lines"][:_MOST_FILLERS]
    for at, part in enumerate(parts):
        more = f", {'filled by ' * (not at)}{short_place(part)} ({readable(part['bytes'])})"
        text += more * (not at or len(text + more) <= WIDTH - 2)
    return text


def card(profile: ProfileData, name: str, *, with_headroom: bool) -> str | None:
    device, run = profile.document["devices"][name], profile.document.get("run")
    details = run["cards"].get(name) if run else None
    if details is None:
        return None
    text = f"card: {details['name']}, {in_both_units(details['capacity'])}"
    footprint, reserved = device.get("footprint"), device["peak_reserved"]
    if footprint and "limit" in footprint:
        text += f", limited by the program to {readable(footprint['limit'])}"
    if footprint and reserved is not None and with_headroom:
        room = room_for_allocator(footprint)
        at_most = "at most " * bool(profile.document.get("lower_bound"))
        text += f"; headroom {at_most}{readable(max(room - reserved, 0))} above the highest reserve"
    return text


def host(profile: ProfileData) -> str | None:
    figures = profile.document.get("host")
    if not figures or figures["peak_rss"] is None:
        return None
    pinned = figures["peak_pinned"] or 0
    return f"host: peak {readable(figures['peak_rss'])}" + f", {readable(pinned)} pinned" * (pinned >= _NOTABLE_PINNED)


def title(kind: str) -> str:
    """Of a finding. That of a known block has the block's name for its kind."""
    text = _TITLES.get(kind, kind.replace("_", " "))
    return text if text.startswith("cu") else text[0].upper() + text[1:]


def failure_notes(error: OutOfMemory) -> list[str]:
    if "phase" not in error:
        return []
    notes = [f"when: {when(error['phase'], error['step'])}", *stack(error["stack"])]
    return notes + [f"allocated: {kinds(error['kinds'])}"] * bool(error["allocated"])


def block_name(name: str) -> str:
    return _NAMES.get(name, name.replace("_", " "))


def name_of(share: Share) -> str | None:
    name = share["name"]
    if name in (None, "unprofiled", "older") or not share["count"]:
        return name and _NAMES[name]
    return f"{block_name(name)} ({share['count']} block{'s' * (share['count'] > 1)})"


def place_text(quote: Quote) -> str:
    return short_place(quote) + ("" if quote["function"] == "<module>" else f" in {quote['function']}")


def tensors_text(tensors: TensorGroup) -> str:
    text = f"{tensors['count']} x {tensors['dtype']}{shape_text(tensors['shape'])}"
    text += f" from {tensors['op']}" if tensors["op"] else ""
    text += f", saved by {tensors['saved_by']}" if tensors["saved_by"] else ""
    return text + (f", in the backward pass of {short_place(tensors['forward'])}" if tensors["forward"] else "")


def share_rows(shares: list[Share], level: int, room: int, *, percent: bool = True) -> list[Row]:
    """The largest shares that fit in `room` rows, and a last row for the rest."""

    def lead(size: int) -> str:
        return f"{readable(size):>11}" + f" {size / (level or 1):>4.0%}" * percent + "  "

    rows: list[Row] = []
    said: set[object] = set()
    rest = level
    for share in shares[:_MOST_SHARES]:
        start, line, via = lead(share["bytes"]), share["line"], share["via"]
        indent = " " * len(start)
        if name := name_of(share):
            maker = via or line
            where: Row = [", made at ", Styled(short_place(maker), "cyan")] if maker else []
            own: list[Row] = [[start, name, *where]]
        else:
            assert line
            own = quote_rows(start, place_text(line), line["source"])
            if via and line_key(via) not in said:
                own += quote_rows(indent + "from ", place_text(via), via["source"])
                said.add(line_key(via))
            shown = share["tensors"][: _MOST_TENSORS if room > _ROOM_FOR_DETAIL else 1 if len(rows) < room // 2 else 0]
            own += [[indent, Styled(tensors_text(one), "dim")] for one in shown]
        is_last = rest == share["bytes"]
        if rows and (len(rows) + len(own) > room - (not is_last) or (share["bytes"] < level / 1000 and not is_last)):
            break
        rows += own
        rest -= share["bytes"]
    return rows + [[lead(rest), Styled("the rest", "dim")]] * bool(rest)
