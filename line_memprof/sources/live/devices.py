"""Asks torch about the cards, without starting CUDA or making a context."""

from __future__ import annotations

import sys

from line_memprof import internals
from line_memprof.data.schema import CardDetails, Footprint
from line_memprof.dry_run import cards


def card(device: int) -> CardDetails | None:
    """torch reads the properties once, as CUDA starts, so this does not wait for the driver."""
    try:
        properties = sys.modules["torch"].cuda.get_device_properties(device)
        name, capacity = str(properties.name), int(properties.total_memory)
        return {"name": name, "capacity": capacity, "options": cards.options_for(name, capacity)}
    except (RuntimeError, AssertionError, AttributeError):  # a forked child, or a test that has mocked torch
        return None


def footprint(device: int) -> Footprint | None:
    cuda, has_context = sys.modules["torch"].cuda, internals.HAS_PRIMARY_CONTEXT.get()
    try:
        allocated, reserved = cuda.memory_allocated(device), cuda.memory_reserved(device)
        # Asking would break a graph's capture, and would make a context on a device where nothing ever fitted.
        if has_context is None or cuda.is_current_stream_capturing() or not has_context(device):
            return None
        free, capacity = cuda.mem_get_info(device)
        with cuda.device(device):  # some releases make it the current one
            fraction = cuda.get_per_process_memory_fraction(device)
    except RuntimeError:  # a forked child, or a device that has failed
        return None
    used = capacity - free
    found: Footprint = {
        "used": used,
        "allocated": allocated,
        "cached": reserved - allocated,
        "outside": used - reserved,
        "capacity": capacity,
    }
    if 0 < fraction < 1:
        found["limit"] = round(fraction * capacity)
    return found
