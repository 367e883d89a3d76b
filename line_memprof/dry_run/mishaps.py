"""What went wrong in a trial of `fit` or `advise`. Its processes write that down, since some save no profile."""

from __future__ import annotations

import json
import os
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

from line_memprof import origins
from line_memprof.data.schema import Place
from line_memprof.data.secrets import Hider

TRIAL_VARIABLE = "LINE_MEMPROF_DRY_RUN_TRIAL"  # its folder
_LONGEST_MESSAGE = 400

trial_folder = os.environ.get(TRIAL_VARIABLE)  # read now, since the program may empty its environment


@dataclass(frozen=True)
class Mishaps:
    error_type: str | None = None  # these two are of the first error that ended a process. Others follow from it
    error_text: str | None = None
    lacked_room: bool = False  # for a library's own memory, outside torch's allocator
    found_address_in_use: bool = False
    error_place: Place | None = None  # the innermost of the user's lines in that first error's traceback
    went_past_capacity: bool = False  # on a card that showed its true size to an engine, and had no limit


def note_error(error: BaseException | None) -> None:
    """It does nothing outside a trial, and for an exit that gives only a status."""
    if trial_folder is None or error is None or (isinstance(error, SystemExit) and not isinstance(error.code, str)):
        return
    message = next((line for line in str(error).splitlines() if line.strip()), "").strip()
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if origins.is_users(frame.filename)] or frames
    place = (
        {"file": os.path.realpath(own[-1].filename), "function": own[-1].name, "lineno": own[-1].lineno}
        if own
        else None
    )
    Path(trial_folder, f"error-{time.monotonic_ns():020}.json").write_text(
        json.dumps([type(error).__name__, message, place])
    )


def read(folder: Path, hider: Hider) -> Mishaps:
    kind = text = place = None
    if errors := [content for path in sorted(folder.glob("error-*.json")) if (content := path.read_text())]:
        kind, message, place = json.loads(errors[0])
        text = hider.in_text(f"{kind}: {message}" if message else kind)[:_LONGEST_MESSAGE]
    # `note_in_trial` in csrc/dry_run/guard/run.h makes these files.
    no_room, in_use, past = ((folder / name).exists() for name in ("no-room", "address-in-use", "past-capacity"))
    return Mishaps(kind, text, no_room, in_use, place, past)
