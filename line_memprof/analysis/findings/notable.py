"""The moment that findings are about, and how large a waste has to be to get one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from line_memprof.data.blocks import Blocks, Census, Origin
from line_memprof.data.recording import ROOT, Recording

SHARE = 0.05
LEAST_BYTES = 2**20


class Worst(NamedTuple):
    """A device as memory ran out for good, or else at its peak."""

    device: str
    census: Census
    ran_out: bool
    blocks: list[Blocks]  # those that a profiled line made

    def share_of(self, blocks: Iterable[Blocks]) -> float:
        """0 for less than a finding is ever worth."""
        size = total(blocks)
        return size / self.census.level if size >= LEAST_BYTES else 0


def worst_moments(recording: Recording) -> Iterator[Worst]:
    for device, history in recording.devices.items():
        fatal = [one.census for one in recording.failures if one.fatal and one.device == device and one.census]
        if census := fatal[-1] if fatal else history.at_peak:
            yield Worst(device, census, bool(fatal), [one for one in census.blocks if one.path not in (None, ROOT)])


def is_notable(recording: Recording, device: str, size: int) -> bool:
    return size >= max(LEAST_BYTES, SHARE * (recording.devices[device].peak or 0))


def total(blocks: Iterable[Blocks]) -> int:
    return sum(one.bytes for one in blocks)


def main_path(blocks: Iterable[Blocks]) -> int:
    """The one that made most of them."""
    sizes: Counter[int] = Counter()
    for one in blocks:
        sizes[one.path or ROOT] += one.bytes
    return sizes.most_common(1)[0][0]


def ran_to_its_end(recording: Recording) -> bool:
    """Then what the program has not done, it never would have."""
    return recording.is_whole_program and recording.run is not None and recording.run["ending"] == "exit"


def sees_all_reads(recording: Recording) -> bool:
    """Compiled kernels and CUDA graphs read blocks with no operator to show it."""
    return recording.has_operators and recording.landmarks.keys().isdisjoint([Origin.HIDES_READS, Origin.COMPILER])
