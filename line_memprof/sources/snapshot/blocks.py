"""Works out the size of each block. A snapshot's event has the request, and the allocator may hand out more."""

from __future__ import annotations

from bisect import bisect_right, insort

_GRANULE = 512
_LARGEST_SMALL = 1 << 20  # also the largest remainder that a large block keeps, and does not split off


def rounded(request: int) -> int:
    return max(-(-request // _GRANULE) * _GRANULE, _GRANULE)


class SegmentMap:
    """Where one device's segments and large blocks lie. Expandable segments are left out: they always split."""

    def __init__(self) -> None:
        self._segment_starts: list[int] = []
        self._segment_sizes: dict[int, int] = {}
        self._block_starts: list[int] = []
        self.has_overlapped = False

    def add_segment(self, address: int, size: int) -> None:
        following = bisect_right(self._segment_starts, address)
        self.has_overlapped |= self.holds(address) or bisect_right(self._segment_starts, address + size - 1) > following
        if address not in self._segment_sizes:
            insort(self._segment_starts, address)
        self._segment_sizes[address] = size

    def remove_segment(self, address: int) -> None:
        if self._segment_sizes.pop(address, None) is not None:
            self._segment_starts.remove(address)

    def holds(self, address: int) -> bool:
        at = bisect_right(self._segment_starts, address) - 1
        return at >= 0 and address < self._segment_starts[at] + self._segment_sizes[self._segment_starts[at]]

    def occupy(self, address: int, request: int) -> None:
        if request > _LARGEST_SMALL:
            insort(self._block_starts, address)

    def vacate(self, address: int) -> None:
        at = bisect_right(self._block_starts, address) - 1
        if at >= 0 and self._block_starts[at] == address:
            del self._block_starts[at]

    def size_of(self, address: int, request: int) -> int:
        size = rounded(request)
        segment = bisect_right(self._segment_starts, address) - 1 if request > _LARGEST_SMALL else -1
        if segment < 0:
            return size
        start = self._segment_starts[segment]
        end = start + self._segment_sizes[start]
        following = bisect_right(self._block_starts, address)
        if following < len(self._block_starts):
            end = min(end, self._block_starts[following])
        return end - address if 0 <= end - address - size <= _LARGEST_SMALL else size
