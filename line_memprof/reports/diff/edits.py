"""What was edited between two runs, from the source that their profiles hold."""

from __future__ import annotations

import os
import re
import shlex
import textwrap
from collections import defaultdict
from difflib import SequenceMatcher
from typing import TypedDict

from line_memprof.data.profile import ProfileData
from line_memprof.data.schema import Line
from line_memprof.reports.diff.matching import paired_files

Text = list[tuple[int, str]]  # numbered lines

_ALIKE, _MOST_PAIRS, _COMPARED = 0.6, 2500, 200
_TARGETS = re.compile(r"""\s*([\w.,"' \[\]-]+?)\s*(?:[-+*/]?=(?!=)|:\s|\sin\s)""")


class EditedLines(TypedDict):
    file: str | None  # None for the command
    lineno: int | None  # in the new file
    old: list[str]
    new: list[str]


class SavedSource:
    """What one profile knows of its files."""

    def __init__(self, profile: ProfileData) -> None:
        self.whole: dict[str, Text] = {
            file: list(enumerate(lines, start=1)) for file, lines in profile.document.get("other_files", {}).items()
        }
        self.functions: dict[str, dict[str, Text]] = defaultdict(dict)  # by file and name
        self.libraries: set[str] = set()
        for one in profile.document["functions"]:
            text = list(enumerate(one["source"], start=one["source_start"]))
            known = self.functions[one["file"]]
            known[one["name"]] = known.get(one["name"], []) + text
            if one["name"] == "<module>" and one["source_start"] == 1 and text:
                self.whole[one["file"]] = text
            if one["library"]:
                self.libraries.add(one["file"])
        self.edited: dict[str, set[int]] = defaultdict(set)  # by file: the lines that the other run's source lacks

    @property
    def files(self) -> set[str]:
        return {*self.whole, *self.functions}


class Edits:
    def __init__(self, old: ProfileData, new: ProfileData) -> None:
        self.old, self.new = SavedSource(old), SavedSource(new)
        self.all = _of_command(old, new)  # in the user's own files
        self._new_files = paired_files(self.old.files, self.new.files)
        # Two versions of a script are often kept side by side, under two names.
        before, after = _script(old), _script(new)
        if before and after and before not in self._new_files and after not in self._new_files.values():
            self._new_files[before] = after
        self._old_files = {after: before for before, after in self._new_files.items()}
        for before, after in sorted(self._new_files.items(), key=lambda pair: pair[1]):
            if before in self.old.whole and after in self.new.whole:
                self._compare(before, self.old.whole[before], after, self.new.whole[after])
            else:
                self._compare_functions(before, after)

    def _compare_functions(self, before: str, after: str) -> None:
        for name, text in self.old.functions[before].items():
            # A comprehension or an inner function is part of its outer one's text.
            if text and (other := self.new.functions[after].get(name)):
                self._compare(before, text, after, other, is_listed=not self._has_outer(name, before, after))

    def _has_outer(self, name: str, before: str, after: str) -> bool:
        outer = name.rpartition(".<locals>.")[0]
        return outer in self.old.functions[before] and outer in self.new.functions[after]

    def _compare(self, before: str, old: Text, after: str, new: Text, *, is_listed: bool = True) -> None:
        old, new = ([(number, text) for number, text in one if _is_code(text)] for one in (old, new))
        old_keys, new_keys = _with_depths(old), _with_depths(new)
        if old_keys == new_keys:
            return
        for kind, start, end, new_start, new_end in SequenceMatcher(None, old_keys, new_keys).get_opcodes():
            if kind == "equal":
                continue
            self.old.edited[before].update(number for number, _ in old[start:end])
            self.new.edited[after].update(number for number, _ in new[new_start:new_end])
            if is_listed and after not in self.new.libraries:
                following = new[min(new_end, len(new) - 1)][0] if new else 1
                self.all += [_edit(after, *part, following) for part in _parts(old[start:end], new[new_start:new_end])]

    def absence(self, line: Line, *, is_old: bool) -> str:
        """Why the other run has no such line: `edited`, `not_run`, or `idle` if it may have run and done nothing."""
        own, other, files = (self.old, self.new, self._new_files) if is_old else (self.new, self.old, self._old_files)
        has_function = line["function"] in other.functions.get(files.get(line["file"], ""), {})
        is_renamed = not has_function and line["function"] != "<module>" and self._has_new_name(line, own)
        if line["lineno"] in own.edited[line["file"]] or is_renamed:
            return "edited"
        return "not_run" if has_function and line["hits"] else "idle"

    @staticmethod
    def _has_new_name(line: Line, own: SavedSource) -> bool:
        text = own.functions[line["file"]].get(line["function"], [])
        heading = next((number for number, one in text if one.lstrip().startswith(("def ", "async def "))), None)
        return heading in own.edited[line["file"]]


def _with_depths(text: Text) -> list[tuple[int, str]]:
    """Indenting a line into a block is an edit, and changing the width of all indents is not."""
    widths: list[int] = []
    keys = []
    for _, line in text:
        width = len(line) - len(line.lstrip())
        widths = [*(outer for outer in widths if outer < width), width]
        keys.append((len(widths), line.strip()))
    return keys


def _parts(old: Text, new: Text) -> list[tuple[Text, Text]]:
    """Sets a changed line apart from lines that were only added or removed beside it."""
    if len(old) == len(new) or not (old and new) or len(old) * len(new) > _MOST_PAIRS:
        return [(old, new)] if old or new else []
    pairs = [(at, new_at) for at in range(len(old)) for new_at in range(len(new))]
    likeness, at, new_at = max((_likeness(old[one][1], new[other][1]), one, other) for one, other in pairs)
    if likeness < _ALIKE:
        return [(old, new)]
    changed = old[at : at + 1], new[new_at : new_at + 1]
    return [*_parts(old[:at], new[:new_at]), changed, *_parts(old[at + 1 :], new[new_at + 1 :])]


def _likeness(old: str, new: str) -> float:
    has_same_target = bool(names_given_by(old)) and names_given_by(old) == names_given_by(new)
    return has_same_target + SequenceMatcher(None, old.strip()[:_COMPARED], new.strip()[:_COMPARED]).ratio()


def names_given_by(line: str) -> set[str]:
    """The variables that a line of source assigns, or the key that a line of a config file sets."""
    found = _TARGETS.match(line)
    return set(re.findall(r"[A-Za-z_]\w*", found[1].replace("-", "_"))) - {"self", "for"} if found else set()


def _edit(file: str, old: Text, new: Text, following: int) -> EditedLines:
    texts = textwrap.dedent("\n".join(text.rstrip() for _, text in [*old, *new])).split("\n")
    return {"file": file, "lineno": new[0][0] if new else following, "old": texts[: len(old)], "new": texts[len(old) :]}


def _script(profile: ProfileData) -> str | None:
    run = profile.document.get("run")
    path = os.path.normpath(os.path.join(run.get("folder", ""), run["command"][0])) if run and run["command"] else None
    return path if any(one["file"] == path for one in profile.document["functions"]) else None


def _is_code(text: str) -> bool:
    return bool(text.strip()) and not text.lstrip().startswith("#")


def _of_command(old: ProfileData, new: ProfileData) -> list[EditedLines]:
    runs = [run for one in (old, new) if (run := one.document.get("run")) and run.get("is_program")]
    arguments = [[shlex.join(run["command"][1:])] if run["command"][1:] else [] for run in runs]
    if len(runs) < 2 or arguments[0] == arguments[1]:
        return []
    return [{"file": None, "lineno": None, "old": arguments[0], "new": arguments[1]}]
