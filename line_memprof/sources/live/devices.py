"""Asks torch and the driver about the cards, without starting CUDA or making a context."""

from __future__ import annotations

import sys

from line_memprof import internals
from line_memprof.data.schema import CardDetails, Footprint, IdleCard
from line_memprof.dry_run import cards
from line_memprof.tracing import _tracer

# A card's total is a little above its only process's own figure.
_DRIVERS_OWN = 2**27


def card(device: int) -> CardDetails | None:
    """torch reads the properties once, as CUDA starts, so this does not wait for the driver."""
    try:
        properties = sys.modules["torch"].cuda.get_device_properties(device)
        name, capacity = str(properties.name), int(properties.total_memory)
        capability = int(properties.major), int(properties.minor)
        return {
            "name": name,
            "capacity": capacity,
            "options": cards.options_for(cards.most_like(name, capacity, capability)),
            "uuid": str(properties.uuid),
            "capability": list(capability),
        }
    except (RuntimeError, AssertionError, AttributeError):  # a forked child, or a test that has mocked torch
        return None


def idle_cards(used_devices: list[int]) -> dict[str, IdleCard]:
    totals = _tracer.totals_by_device()  # none until torch has started CUDA
    idle = [device for device in _tracer.devices_with_context() if device < len(totals) and device not in used_devices]
    return {
        f"cuda:{device}": {**details, "used": _tracer.card_use(device, totals[device][1])["own"]}
        for device in idle
        if (details := card(device))
    }


def footprint(device: int) -> Footprint | None:
    cuda, has_context = sys.modules["torch"].cuda, internals.HAS_PRIMARY_CONTEXT.get()
    try:
        allocated, reserved = _tracer.totals_by_device()[device]
        # Asking would break a graph's capture, and would make a context on a device where nothing ever fitted.
        if has_context is None or cuda.is_current_stream_capturing() or not has_context(device):
            return None
        free, capacity = cuda.mem_get_info(device)
        with cuda.device(device):  # some releases make it the current one
            fraction = cuda.get_per_process_memory_fraction(device)
    except (RuntimeError, IndexError):  # a forked child, or a device that has failed
        return None
    found = _divided(capacity, capacity - free, allocated, reserved, _tracer.card_use(device, reserved))
    if 0 < fraction < 1:
        found["limit"] = round(fraction * capacity)
    return found


def footprints_of_running_program() -> dict[int, Footprint]:
    """For a thread of ours. It makes no CUDA call, since one could break the program's capture of a graph."""
    found, with_context = {}, _tracer.devices_with_context()
    for device, (allocated, reserved) in enumerate(_tracer.totals_by_device()):
        if device in with_context and (details := card(device)):
            use = _tracer.card_use(device, reserved)
            if use["used"] is not None and _tracer.totals_by_device()[device][1] == reserved:
                found[device] = _divided(details["capacity"], use["used"], allocated, reserved, use)
    return found


def _divided(capacity: int, total: int, allocated: int, reserved: int, use: dict[str, int | None]) -> Footprint:
    own = use["own"]
    is_alone = own is not None and use["processes"] == 1 and 0 <= total - own < _DRIVERS_OWN
    used = total if own is None or is_alone else own
    return {
        "used": used,
        "allocated": allocated,
        "cached": reserved - allocated,
        "outside": used - reserved,
        "capacity": capacity,
        "others": None if own is None else max(total - used, 0),
    }
