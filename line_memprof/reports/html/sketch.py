"""A timeline as the points of SVG shapes, for output that has no script."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

from line_memprof.data.schema import Device

WIDTH, HEIGHT = 600, 100


class Sketch(NamedTuple):
    allocated: str
    reserved: str


def sketch(device: Device | None, top: int) -> Sketch | None:
    """`top` is the number of bytes at the upper edge."""
    points = device["timeline"]["points"] if device and "timeline" in device else []
    if len(points) < 2 or top <= 0:
        return None
    start, span = points[0][0], max(points[-1][0] - points[0][0], 1)

    def outline(field: int) -> str:
        corners, level = [], HEIGHT
        for x, column in groupby(points, lambda point: round((WIDTH - 4) * (point[0] - start) / span) + 2):
            # A column of pixels keeps its highest value, so the peak is always drawn.
            ys = [round(HEIGHT - (HEIGHT - 2) * point[field] / top) for point in column]
            corners += [f"{x},{y}" for y, _ in groupby([level, min(ys), ys[-1]])]
            level = ys[-1]
        return " ".join([*corners, f"{WIDTH},{level}", f"{WIDTH},{HEIGHT}"])

    return Sketch(outline(1), outline(2))
