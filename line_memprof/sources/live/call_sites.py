"""Finds the user's lines that led to the library function that is running."""

from __future__ import annotations

import functools
import os
import sys
import traceback
from types import FrameType
from typing import NamedTuple

from line_memprof import origins
from line_memprof.data.calls import Site
from line_memprof.data.schema import Place
from line_memprof.tracing._tracer import first_argument
from line_memprof.tracing.call_ends import end_of_running_call


class Callers(NamedTuple):
    stack: tuple[Site, ...] = ()  # innermost first
    is_direct: bool = False


class SiteFinder:
    def __init__(self) -> None:
        self._sites: dict[tuple[str, int, int, int], Site] = {}

    def callers_of(self, frame: FrameType, owner: object = None, *, only_direct: bool = False) -> Callers:
        """`owner` is the object whose method runs in `frame`.

        A library's frame that was given the same object first is still a part of the call that the user wrote. It is a
        subclass's method, or a decorator's wrapper.
        """
        sites: list[Site] = []
        is_direct, caller = True, frame.f_back
        while caller and (is_direct or not only_direct):
            if is_users_file(caller.f_code.co_filename):
                sites.append(self._site_of(caller))
            elif is_direct and not sites:
                is_direct = owner is not None and first_argument(caller) is owner
            caller = caller.f_back
        return Callers(tuple(sites), is_direct and bool(sites))

    def _site_of(self, frame: FrameType) -> Site:
        code = frame.f_code  # it is not kept, since Dynamo frees a graph's memory when its code dies
        key = code.co_filename, code.co_firstlineno, frame.f_lineno, frame.f_lasti
        if key not in self._sites:
            call_end = end_of_running_call(frame)
            self._sites[key] = Site(os.path.realpath(code.co_filename), frame.f_lineno or 0, call_end)
        return self._sites[key]


def programs_frames() -> list[FrameType]:
    """This thread's frames of the user's code, innermost first. For an installed command, the innermost library's."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe()) if not _is_ours(frame.f_code.co_filename)]
    outside_torch = [frame for frame in frames if not origins.is_torch(frame.f_code.co_filename)]
    return [frame for frame in frames if is_users_file(frame.f_code.co_filename)] or outside_torch[:1]


def place_of(frame: FrameType) -> Place:
    filename = frame.f_code.co_filename
    file = filename if origins.is_placeholder(filename) else os.path.realpath(filename)
    return {"file": file, "function": frame.f_code.co_name, "lineno": frame.f_lineno or 0}


def running_library_frame() -> FrameType:
    """For code that the tracer calls: the frame whose call or return it is reporting."""
    frame = sys._getframe(1)
    while frame.f_back and _is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


@functools.lru_cache(maxsize=4096)
def _is_ours(filename: str) -> bool:
    return origins.is_ours(os.path.realpath(filename))


is_users_file = functools.lru_cache(maxsize=4096)(origins.is_users)
