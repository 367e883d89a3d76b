"""Pairs the lines of two profiles by function and source text, whatever their numbers and folders."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from difflib import SequenceMatcher
from typing import TypeVar

from line_memprof.data.schema import Line

T = TypeVar("T")
Pair = tuple[Line | None, Line | None]


def paired_lines(old: list[Line], new: list[Line]) -> list[Pair]:
    """Every line once. One that was added or removed has None for its partner."""
    renamed = paired_files({line["file"] for line in old}, {line["file"] for line in new})

    def old_home(line: Line) -> Hashable:
        return renamed.get(line["file"], line["file"]), line["function"]

    def new_home(line: Line) -> Hashable:
        return line["file"], line["function"]

    pairs: list[Pair] = []
    new_functions = _grouped(new, new_home)
    for home, lines in _grouped(old, old_home).items():
        pairs += _aligned(lines, new_functions.get(home, []))

    def unpaired(lines: list[Line], side: int) -> list[Line]:
        taken = {id(pair[side]) for pair in pairs}
        return [line for line in lines if id(line) not in taken]

    def pair_by_text(old_key: Callable[[Line], Hashable], new_key: Callable[[Line], Hashable]) -> None:
        waiting = _grouped(unpaired(new, 1), lambda line: (new_key(line), line["source"]))
        for key, lines in _grouped(unpaired(old, 0), lambda line: (old_key(line), line["source"])).items():
            pairs.extend(zip(lines, waiting.get(key, []), strict=False))

    pair_by_text(old_home, new_home)  # lines that moved within their function
    pair_by_text(lambda line: line["function"], lambda line: line["function"])  # functions that changed files
    return [*pairs, *((line, None) for line in unpaired(old, 0)), *((None, line) for line in unpaired(new, 1))]


def _aligned(old: list[Line], new: list[Line]) -> list[Pair]:
    """Neighbours tell apart lines that have the same text."""
    before, after = [line["source"] for line in old], [line["source"] for line in new]
    if before == after:
        return list(zip(old, new, strict=True))
    blocks = SequenceMatcher(None, before, after).get_matching_blocks()
    return [(old[block.a + step], new[block.b + step]) for block in blocks for step in range(block.size)]


def paired_files(old: set[str], new: set[str]) -> dict[str, str]:
    """Each old path's new one: the path with which it shares the longest ending."""
    pairs: dict[str, str] = {}
    for depth in range(max((path.count("/") for path in old), default=0) + 1, 0, -1):
        candidates = _by_ending(new - set(pairs.values()), depth)
        for ending, paths in _by_ending(old - pairs.keys(), depth).items():
            if len(paths) == len(candidates.get(ending, [])) == 1:
                pairs[paths[0]] = candidates[ending][0]
    return pairs


def _by_ending(paths: set[str], depth: int) -> dict[Hashable, list[str]]:
    return _grouped(paths, lambda path: tuple(path.split("/")[-depth:]))


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Hashable, list[T]]:
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
