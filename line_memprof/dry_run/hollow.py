"""Hollow safetensors files: the header and the small tensors of a remote file, with holes for the large tensors."""

from __future__ import annotations

import json
import math
import os
import stat
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Read = Callable[[int, int], bytes]  # the remote file's bytes, from one offset up to another
Span = tuple[int, int]

_SMALL = 1 << 16  # elements; kSmall in csrc/dry_run/operators/sizes.h
_FIRST_READ = 1 << 16  # most headers fit
_LONGEST_HEADER = 100_000_000  # safetensors reads no longer one
_LONGEST_GAP = 1 << 16  # fetching this much in vain is cheaper than another request
_LONGEST_READ = 16 << 20
_READERS = 8


def write(path: Path, size: int, read: Read) -> bool:
    """Writes nothing, and gives False, if the file has no large tensor or is not in safetensors' format."""
    head = read(0, min(size, _FIRST_READ))
    start = 8 + int.from_bytes(head[:8], "little")
    if start > min(size, _LONGEST_HEADER):
        return False
    if start > len(head):
        head += read(len(head), start)
    small = _small_tensors(head[8:start], start, size)
    if small is None:
        return False

    with open(path, "wb") as file, ThreadPoolExecutor(_READERS) as pool:

        def fetch(neighbours: list[Span]) -> None:
            first, last = neighbours[0][0], neighbours[-1][1]
            data = head[first:last] if last <= len(head) else read(first, last)
            for begin, end in neighbours:
                _write_at(file.fileno(), data[begin - first : end - first], begin)

        file.truncate(size)
        _write_at(file.fileno(), head[:start], 0)
        list(pool.map(fetch, _neighbourhoods(small)))
        os.fchmod(file.fileno(), 0o644 | stat.S_ISVTX)
    return True


def is_hollow(path: str | Path) -> bool:
    """The sticky bit, which means nothing on a file, marks ours. csrc/dry_run/operators/hollow.cpp looks for it too."""
    return os.path.isfile(path) and bool(os.stat(path).st_mode & stat.S_ISVTX)


def _small_tensors(header: bytes, start: int, size: int) -> list[Span] | None:
    """Their places in the file, in order. None if there is nothing to leave out."""
    try:
        tensors = [one for name, one in json.loads(header).items() if name != "__metadata__"]
        small = [one["data_offsets"] for one in tensors if math.prod(one["shape"]) <= _SMALL]
        spans = sorted((start + begin, start + end) for begin, end in small if begin < end)
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    is_sound = all(start <= begin and end <= size for begin, end in spans)
    return spans if is_sound and len(small) < len(tensors) else None


def _neighbourhoods(spans: list[Span]) -> list[list[Span]]:
    """Those that one request fetches together."""
    groups: list[list[Span]] = []
    for begin, end in spans:
        if groups and begin - groups[-1][-1][1] <= _LONGEST_GAP and end - groups[-1][0][0] <= _LONGEST_READ:
            groups[-1].append((begin, end))
        else:
            groups.append([(begin, end)])
    return groups


def _write_at(descriptor: int, data: bytes, offset: int) -> None:
    while data:  # a full disk first shows as a short write
        written = os.pwrite(descriptor, data, offset)
        data, offset = data[written:], offset + written
