"""Hears from the runtime what the dry run could not know, and at which of the user's lines."""

from __future__ import annotations

import atexit
import ctypes
import enum
import functools
import itertools
import os
import sys
import threading
import time
import traceback
from collections import Counter, defaultdict
from types import FrameType, ModuleType
from typing import NamedTuple

from line_memprof import internals, origins
from line_memprof.data.places import short_path
from line_memprof.data.profile import LOWER_BOUND
from line_memprof.data.recording import Recording
from line_memprof.data.schema import UncomputedRead
from line_memprof.dry_run import runtime

# Stop tokens never match uncomputed ones, so these loops run to their longest, which is the case to plan for.
_RUN_TO_THE_LIMIT = ("/transformers/generation/", "/vllm/v1/")
# Its samplers draw again while any value is out of range, which the usual ranges make rare.
_INITIALISES = "/torch/nn/init.py"
_PRINTS_OR_SAVES = ("/torch/_tensor_str.py", "/torch/serialization.py", "/safetensors/")
_TOLERANCE = 1.005  # a workspace that could raise the peak by less than this is not worth a warning
_PLACES_SHOWN = 5
_READS_BETWEEN_OVERTURNS = 17  # a prime, so that each of a line's reads gets its turn
_MAY_DIFFER = "A real run's peak may differ a little."
_Listener = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_char_p, ctypes.c_int, ctypes.c_size_t)


class Event(enum.IntEnum):
    """Doubt in csrc/dry_run/doubts.h."""

    READ_NUMBER = 0
    READ_VALUES = 1
    MASK = 2
    SHAPE = 3
    WORKSPACE = 4
    BOUNDED_WORKSPACE = 5


class Reply(enum.IntEnum):
    """Reply in csrc/dry_run/doubts.h."""

    GO_ON = 0
    INTERRUPTED = 1
    OVERTURN = 2  # see csrc/dry_run/operators/other_values.h
    GIVE_ZERO = 3


_READ_KINDS = {Event.READ_NUMBER: "number", Event.READ_VALUES: "values", Event.MASK: "mask"}


class SourceLine(NamedTuple):
    file: str
    lineno: int
    function: str = ""

    def __str__(self) -> str:
        return f"{short_path(self.file)}:{self.lineno}"


class Doubt(NamedTuple):
    text: str
    user: SourceLine
    cause: SourceLine  # the innermost line outside torch, which may be a library's
    device: int | None = None  # for a doubt that matters only if the device's peak is below its reach


_last_seen: dict[Doubt, float] = {}
_reach: dict[Doubt, int] = defaultdict(int)
_largest_workspace: dict[int, int] = defaultdict(int)  # by device
_reads: dict[tuple[SourceLine, Event], float] = {}
_read_counts: Counter[SourceLine] = Counter()


def listen(torch: ModuleType) -> None:
    set_listener = getattr(ctypes.CDLL(None), "line_memprof_listen", None)
    if set_listener is None:  # the program dropped LD_PRELOAD for this child
        return
    memory_stats = internals.MEMORY_STATS.require()

    def hear(event: int, what: bytes, device: int, size: int) -> Reply:
        try:
            level = memory_stats(device)["allocated_bytes"]["all"]["current"] if size and memory_stats else 0
            _largest_workspace[device] = max(_largest_workspace[device], size)
            return _note(Event(event), what.decode(), device, level + size if memory_stats else sys.maxsize)
        except KeyboardInterrupt:
            return Reply.INTERRUPTED

    listener = _Listener(hear)
    set_listener(listener)
    atexit.register(lambda keep_alive: set_listener(None), listener)


@functools.cache
def _owner(filename: str) -> str:
    if filename.startswith("<frozen"):
        return "python"
    if origins.is_placeholder(filename):
        return "torch" if filename.startswith("<eval_with_key") else "user"
    path = os.path.realpath(filename)
    if origins.is_ours(path) or origins.is_standard(path):
        return "python"
    return "torch" if origins.is_torch(path) else "library" if origins.is_installed(path) else "user"


def _place(frame: FrameType) -> SourceLine:
    return SourceLine(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name)


def _frames(innermost: FrameType | None) -> list[FrameType]:
    walk = traceback.walk_stack(innermost) if innermost else ()
    return [frame for frame, _ in walk if _owner(frame.f_code.co_filename) != "python"]


def _note(event: Event, what: str, device: int, reach: int) -> Reply:
    own = _frames(sys._getframe())
    frames = own
    if not any(_owner(frame.f_code.co_filename) == "user" for frame in own):
        # Autograd's threads work for the line that called backward().
        frames = own + _frames(sys._current_frames().get(threading.main_thread().ident or 0))
    outside = [_place(frame) for frame in frames if _owner(frame.f_code.co_filename) != "torch"]
    cause = outside[0] if outside else _place(frames[-1]) if frames else SourceLine("<unknown>", 0)
    user = next((place for place in outside if _owner(place.file) == "user"), cause)

    if event in _READ_KINDS and any(frame.f_code.co_filename.endswith(_INITIALISES) for frame in own):
        return Reply.GIVE_ZERO
    is_about_values = event in _READ_KINDS or event is Event.SHAPE
    if is_about_values and (any(part in cause.file for part in _RUN_TO_THE_LIMIT) or _stays_in_library(own, event)):
        return Reply.GO_ON
    if event in _READ_KINDS:
        _reads[user, event] = time.monotonic()
        _read_counts[user] += 1
        return Reply.GO_ON if _read_counts[user] % _READS_BETWEEN_OVERTURNS else Reply.OVERTURN
    if event is Event.SHAPE:
        doubt = Doubt(f"The size of a tensor ({what}) depends on values that a dry run does not compute,", user, cause)
    else:
        bounded = event is Event.BOUNDED_WORKSPACE
        doubt = Doubt(f"The dry run can only guess the workspace of {what}", user, user, device if bounded else None)
        _reach[doubt] = max(_reach[doubt], reach)
    _last_seen[doubt] = time.monotonic()
    return Reply.GO_ON


def _stays_in_library(frames: list[FrameType], event: Event) -> bool:
    """One made to print or save a tensor, or by an optimizer to get a number. None of those reaches the program."""
    files = itertools.takewhile(lambda file: _owner(file) != "user", (frame.f_code.co_filename for frame in frames))
    owners = (*_PRINTS_OR_SAVES, *["/torch/optim/"] * (event is Event.READ_NUMBER))
    return any(owner in file for file in files for owner in owners)


def assess(recording: Recording, since: float) -> list[str]:
    devices = {int(name.removeprefix("cuda:")): history for name, history in recording.devices.items()}
    peaks = {device: history.peak or 0 for device, history in devices.items()}
    for device, history in devices.items():
        history.guessed_workspace = _largest_workspace[device]
    recording.has_peers = hasattr(runtime(), "line_memprof_has_peers") and bool(runtime().line_memprof_has_peers())
    recording.uncomputed_reads = [
        UncomputedRead(file=line.file, function=line.function, lineno=line.lineno, kind=_READ_KINDS[event])
        for (line, event), seen in sorted(_reads.items(), key=lambda read: read[1])
        if seen >= since
    ]

    places: dict[tuple[str, bool], dict[SourceLine, SourceLine]] = defaultdict(dict)
    for doubt, seen in list(_last_seen.items()):
        is_bounded = doubt.device is not None
        negligible = doubt.device is not None and _reach[doubt] <= peaks.get(doubt.device, sys.maxsize) * _TOLERANCE
        if seen >= since and not negligible:
            places[doubt.text, is_bounded].setdefault(doubt.user, doubt.cause)
    recording.lower_bound = not all(is_bounded for _, is_bounded in places)
    return [
        f"{text} at {_listed(where)}. {_MAY_DIFFER if is_bounded else LOWER_BOUND}"
        for (text, is_bounded), where in places.items()
    ]


def _listed(causes: dict[SourceLine, SourceLine]) -> str:
    names = [str(user) if cause == user else f"{user} (in {cause})" for user, cause in causes.items()]
    rest = len(names) - _PLACES_SHOWN
    return ", ".join(names[:_PLACES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
