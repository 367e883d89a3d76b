"""Puts first the edits that are nearest to the lines whose memory changed: in the file, or through a name."""

from __future__ import annotations

import re
from collections import defaultdict

from line_memprof.reports.diff.edits import EditedLines, SavedSource, names_given_by

Changes = dict[tuple[str, int], int]  # the bytes by which each line of the new source changed

_MOST_HOPS = 4
_NEARBY = 3  # lines
_WEAKENING = 0.5  # for each hop, or each line of distance


def in_order(edits: list[EditedLines], source: SavedSource, changes: Changes) -> list[EditedLines]:
    worth_of_name = _worth_of_names(source, changes)

    def rank(edit: EditedLines) -> tuple[bool, float, bool]:
        if edit["file"] is None or edit["lineno"] is None:
            return False, 0, False
        first, last = edit["lineno"], edit["lineno"] + max(len(edit["new"]) - 1, 0)
        near = (
            changes.get((edit["file"], number), 0) * _WEAKENING ** (2 * max(first - number, number - last, 0))
            for number in range(first - _NEARBY, last + _NEARBY + 1)
        )
        named = (worth_of_name[name.lower()] for text in edit["old"] + edit["new"] for name in names_given_by(text))
        return True, -max([*near, *named]), not (edit["old"] and edit["new"])

    return sorted(edits, key=rank)


def _worth_of_names(source: SavedSource, changes: Changes) -> dict[str, float]:
    """A name is worth what the lines that use it are, and passes that on to the names that it is made from."""
    texts = [(file, text) for file, own in source.functions.items() for text in own.values()] + list(
        source.whole.items()
    )
    lines = {(file, number): line for file, text in texts if file not in source.libraries for number, line in text}
    given = {place: {name.lower() for name in names_given_by(line)} for place, line in lines.items()}
    worth: dict[str, float] = defaultdict(float)
    reached: dict[tuple[str, int], float] = {place: size for place, size in changes.items() if place in lines}
    for _ in range(_MOST_HOPS):
        for place, size in reached.items():
            for name in re.findall(r"[a-z_]\w*", lines[place].lower()):
                worth[name] = max(worth[name], size * _WEAKENING)
        reached = {
            place: size for place, names in given.items() if (size := max(map(worth.__getitem__, names), default=0))
        }
    return worth
