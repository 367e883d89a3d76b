"""What a remedy is given, and what it yields."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from line_memprof.data.calls import Call, Site
from line_memprof.data.findings import Finding
from line_memprof.data.schema import Device, Document
from line_memprof.editing.edits import Edit, EditKind, Proposal, Untried

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor

Cures = Callable[[Finding], bool]
Propose = Callable[["Editor"], Iterable[Proposal]]


@dataclass(frozen=True)
class Evidence:
    """One process's profile. Its findings are there only by the time that a way proposes its edits."""

    document: Document

    @cached_property
    def _calls(self) -> list[Call]:
        return [Call.from_saved(saved) for saved in self.document.get("calls", [])]

    def calls(self, *kinds: str) -> list[Call]:
        """There are none of what was made before the profiler came on, and none in a snapshot."""
        return [call for call in self._calls if call.what in kinds]

    def option(self, name: str) -> Any:
        """One of the whole process's, or None if it is not known."""
        return self.document.get("options", {}).get(name)

    @property
    def has_bfloat16(self) -> bool:
        return all(card["capability"] >= [8, 0] for card in self.document["run"]["cards"].values())

    @property
    def torch_version(self) -> tuple[int, ...]:
        run = self.document.get("run")
        return tuple(map(int, re.findall(r"\d+", (run and run["versions"].get("torch")) or "")[:2]))

    @property
    def device(self) -> Device:
        """The one with the highest peak."""
        return max(self.document["devices"].values(), key=lambda device: device["peak"] or 0)


@dataclass(frozen=True)
class Way:
    words: str = ""  # what the summary says, for the findings that it cures
    cures: Cures = lambda finding: False
    propose: Propose = lambda editor: ()
    options: tuple[str, ...] = ()  # the line to edit is one that sets any of these, if the program has one
    site: Site | None = None  # or else this one, in place of the finding's own


def finding_of(kind: type[Finding], **fields: object) -> Cures:
    """For the findings of a class whose fields have these values."""
    return lambda finding: isinstance(finding, kind) and all(getattr(finding, name) == fields[name] for name in fields)


def any_of(*alternatives: Cures) -> Cures:
    return lambda finding: any(cures(finding) for cures in alternatives)


def setting(kind: EditKind, calls: list[Call], **options: Any) -> Propose:
    """For a way that gives these calls some options, wherever those are set."""
    return lambda editor: [editor.set_options(kind, (calls, options))] if calls else []


def needing(package: str, kind: EditKind, propose: Propose) -> Propose:
    """For a way that depends on a package, which is given by the name that pip knows."""

    def checked(editor: Editor) -> Iterable[Proposal]:
        proposals = list(propose(editor))
        if proposals and importlib.util.find_spec(package.replace("-", "_")) is None:
            return [Untried(kind, proposals[0].option or kind.name, f"it needs `pip install {package}`")]
        return proposals

    return checked


def own_switch(kind: EditKind, editor: Editor, *functions: str) -> list[Proposal]:
    """Turns on the job's own setting for calling one of these functions, if it has one."""
    return [Edit(kind, (change,)) for change in editor.options.switches_for(*functions)[:1]]


def divisions_of(size: int) -> list[tuple[float, int]]:
    """The numbers of equal parts that a batch can be split into, each with the strength of that split."""
    return [((1 - 1 / parts) / (1 - 1 / size), parts) for parts in range(2, size + 1) if size % parts == 0]
