"""Finds the source that a trial's calls came from, so that a remedy can change it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from line_memprof.data.calls import Call, Site
from line_memprof.data.places import short_path
from line_memprof.editing import source as sources
from line_memprof.editing.changes import SetKeyword
from line_memprof.editing.edits import Edit, EditKind, Proposal, Untried
from line_memprof.editing.source import Source


@dataclass(frozen=True)
class Editor:
    main_file: str | None

    def source(self, path: str | None) -> Source | None:
        """Only a file in the current folder can be in a patch."""
        path = os.path.realpath(path) if path else ""
        return sources.load(path) if path.startswith(os.getcwd().rstrip(os.sep) + os.sep) else None

    def written(self, calls: list[Call]) -> list[tuple[Source, cst.Call]]:
        """Those of the calls that the user wrote in source that can be edited, each once."""
        found = []
        for call in calls:
            source = self.source(call.stack[0].file) if call.is_direct else None
            if source and (node := source.call_at(call.stack[0])):
                found.append((source, node))
        return list(dict.fromkeys(found))

    def statement(self, site: Site) -> tuple[Source, cst.BaseStatement] | None:
        source = self.source(site.file)
        statement = source.statement_at(site.lineno) if source else None
        return (source, statement) if source and statement else None

    def set_options(self, kind: EditKind, calls: list[Call], **options: str | None) -> Iterator[Proposal]:
        """Gives these arguments to each of the calls, or says why that cannot be done."""
        nodes = [(source, node) for source, node in self.written(calls) if not _is_only_unpacked(node)]
        if nodes:
            yield Edit(kind, tuple(SetKeyword(*found, name, code) for found in nodes for name, code in options.items()))
        elif calls:
            site = next(iter(calls[0].stack), None)
            where = f"that {short_path(site.file)}:{site.lineno} uses " if site else ""
            reason = f"the options {where}come from a config file, the command line or a library"
            if site and self.source(site.file) is None:
                reason = f"{short_path(site.file)} is outside the current folder, or cannot be rewritten"
            yield Untried(kind, ", ".join(f"{name}={code}" for name, code in options.items() if code), reason)


def _is_only_unpacked(call: cst.Call) -> bool:
    """Whether all of its options come from a dictionary, as those of a config file do."""
    return bool(call.args) and all(argument.star == "**" for argument in call.args)


def options_that_may_clash(edit: Edit) -> list[str]:
    """The keywords that the edit adds to a call which also unpacks a dictionary, and may get them from there too."""
    return [
        change.name
        for change in edit.changes
        if isinstance(change, SetKeyword) and change.code and not change.source.argument(change.node, change.name)
        if any(argument.star == "**" for argument in change.node.args)
    ]
