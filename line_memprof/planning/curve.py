"""Bytes as a function of one size, from the few sizes that were measured."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass

Points = Mapping[float, int]

_BEND = 1.02  # a slope that grows by less than this is a straight line's, with rounding
_FAR = 0.5


@dataclass(frozen=True)
class Terms:
    fixed: float
    linear: float
    square: float = 0

    def growth(self, size: float) -> float:
        return size * (self.linear + size * self.square)

    def at(self, size: float) -> float:
        return self.fixed + self.growth(size)


def shape_of(points: Points) -> Terms | None:
    """The line or parabola of a figure that has one cause at every size. None unless it grows."""
    if len(points) < 2:
        return None
    c = max(points)
    b = max((one for one in points if one < c / 1.5), default=min(points))
    slope = (points[c] - points[b]) / (c - b)
    terms = Terms(points[b] - slope * b, slope)
    if smaller := [one for one in points if one < b / 1.5]:
        a = max(smaller)
        earlier_slope = (points[b] - points[a]) / (b - a)
        square = (slope - earlier_slope) / (c - a)
        bent = Terms(terms.fixed + square * b * c, slope - square * (b + c), square)
        # A negative linear term means a corner between two causes, and not a bend.
        if slope > _BEND * earlier_slope and bent.linear >= -0.01 * slope:
            terms = bent
    return terms if slope > 0 else None


def terms_near(points: Points, size: float, shape: Terms | None) -> Terms:
    """A peak is the highest of several causes, so only the points around `size` say what it does there.

    `shape` is that of the activations, in step with which the causes that grow are taken to do so.
    """
    sizes = sorted(points)
    if len(sizes) == 1:
        return Terms(points[sizes[0]], 0)
    right = min(max(bisect_left(sizes, size), 1), len(sizes) - 1)
    a, b, basis = sizes[right - 1], sizes[right], shape or Terms(0, 1)

    def through(growth: float, level: float) -> Terms:
        scale = (points[b] - level) / (basis.growth(b) - growth)
        return Terms(level - scale * growth, scale * basis.linear, scale * basis.square)

    chord = through(basis.growth(a), points[a])
    if shape and size <= b and shape.growth(a) < _FAR * shape.growth(size):
        # At the smaller size the peak may have been the gradients', so only the larger one is trusted.
        ray = through(0, shape.fixed)
        if points[a] < ray.at(size) < chord.at(size):
            return ray
    return chord
