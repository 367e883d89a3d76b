"""One device of one process, over the saves that were seen: what grew, and how fast."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from line_memprof.data.places import LineKey

_MOST_SAMPLES = 200
_LARGEST_GROUP = 5
_GROUP_THAT_RULES_OUT_CHANCE = 3  # three groups of 3 random levels lie above each other once in 1,680 times


class Sample(NamedTuple):
    seconds: float  # since the run started
    allocated: int
    peak: int  # 0 if unknown
    lines: dict[LineKey, int]  # live bytes


class Climb(NamedTuple):
    bytes_per_second: float
    level: int  # that the job now reaches

    def seconds_to(self, limit: int) -> float:
        return max(limit - self.level, 0) / self.bytes_per_second


class History:
    """A save can come at any point of a step. So groups of saves are compared, once there are enough."""

    def __init__(self) -> None:
        self._samples: list[Sample] = []

    def add(self, sample: Sample) -> None:
        self._samples.append(sample)
        if len(self._samples) > _MOST_SAMPLES:
            del self._samples[_LARGEST_GROUP:-_LARGEST_GROUP:2]

    @property
    def seconds(self) -> float:
        return self._samples[-1].seconds - self._samples[0].seconds

    def growth(self) -> int:
        return self._rise(lambda sample: sample.allocated)

    def growth_of(self, line: LineKey) -> int:
        return self._rise(lambda sample: sample.lines.get(line, 0))

    def _rise(self, level: Callable[[Sample], int]) -> int:
        """From the highest of the first saves to the lowest of the last, which a step's ups and downs cannot fake."""
        first, _, last = self._groups()
        return max(min(map(level, last)) - max(map(level, first)), 0)

    def climb(self) -> Climb | None:
        """None unless memory rose in the first half of the time, and again in the second."""
        groups = self._groups()
        floors = [min(group, key=lambda sample: sample.allocated) for group in groups]
        if not all(early.allocated < late.allocated for early, late in pairwise(floors)):
            return None
        first, middle, last = groups[0][0], groups[1][len(groups[1]) // 2], groups[2][-1]
        if first.peak < middle.peak < last.peak and middle.seconds < last.seconds:
            # Peaks do not depend on when a save came. The first may be an old one, so it is left out.
            return Climb((last.peak - middle.peak) / (last.seconds - middle.seconds), last.peak)
        tops = [max(sample.allocated for sample in group) for group in groups]
        are_apart = all(top < floor.allocated for top, floor in zip(tops, floors[1:], strict=False))
        seconds = floors[2].seconds - floors[0].seconds
        if are_apart and len(groups[0]) >= _GROUP_THAT_RULES_OUT_CHANCE and seconds > 0:
            return Climb((floors[2].allocated - floors[0].allocated) / seconds, tops[2])
        return None

    def _groups(self) -> tuple[list[Sample], list[Sample], list[Sample]]:
        """The first saves, those halfway in time, and the last."""
        samples = self._samples
        size = max(min(len(samples) // 3, _LARGEST_GROUP), 1)
        halfway = sum(sample.seconds < samples[0].seconds + self.seconds / 2 for sample in samples)
        start = max(min(max(halfway - size // 2, size), len(samples) - 2 * size), 0)
        return samples[:size], samples[start : start + size], samples[-size:]
