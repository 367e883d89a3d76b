"""What a remedy is given, and what it proposes."""

from __future__ import annotations

import enum
import os
from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from line_memprof.data.places import short_path
from line_memprof.dry_run.cards import Card
from line_memprof.planning.advice import source as sources
from line_memprof.planning.advice.rewriting import Change, set_keywords
from line_memprof.planning.advice.source import Source
from line_memprof.planning.events import Event, Site
from line_memprof.planning.trial import Outcome


class Price(enum.IntEnum):
    """A plan takes from a dearer class only if the cheaper ones are not enough."""

    FREE = 0
    SOME_TIME = enum.auto()
    MORE_COMPUTE = enum.auto()
    SMALLER_BATCH = enum.auto()
    LOWER_PRECISION = enum.auto()
    OTHER_OPTIMIZER = enum.auto()


@dataclass(frozen=True)
class Kind:
    name: str
    cost: str
    price: Price = Price.FREE
    is_exact: bool = True  # it leaves results as they were, rounding aside
    group: str | None = None  # of edits that exclude each other
    rung: int = 0  # a stronger form of the same edit is tried only if the one before is not enough


@dataclass(frozen=True, eq=False)
class Edit:
    kind: Kind
    changes: tuple[Change, ...]


@dataclass(frozen=True)
class Untried:
    """An option that would be set somewhere else than in source that can be edited."""

    kind: Kind
    option: str
    reason: str


Proposal = Edit | Untried


@dataclass(frozen=True)
class Evidence:
    outcome: Outcome
    card: Card
    main_file: str | None

    def events(self, what: str) -> list[Event]:
        return [event for event in self.outcome.events if event.what == what]

    def source(self, path: str) -> Source | None:
        """Only a file in the current folder can be in a patch."""
        path = os.path.realpath(path)
        return sources.load(path) if path.startswith(os.getcwd().rstrip(os.sep) + os.sep) else None

    def call(self, event: Event) -> tuple[Source, cst.Call] | None:
        """The user's call that is the event."""
        source = self.source(event.stack[0].file) if event.is_direct else None
        call = source.call_at(event.stack[0]) if source else None
        return (source, call) if source and call else None

    def statement(self, site: Site) -> tuple[Source, cst.BaseStatement] | None:
        source = self.source(site.file)
        statement = source.statement_at(site.lineno) if source else None
        return (source, statement) if source and statement else None

    def with_options(self, kind: Kind, events: list[Event], **options: str | None) -> Iterator[Proposal]:
        """Gives these arguments to each event's call, or says why that cannot be done."""
        calls = dict.fromkeys(filter(None, map(self.call, events)))
        settled = [(source, call) for source, call in calls if not _is_only_unpacked(call)]
        if settled:
            yield Edit(kind, tuple(set_keywords(source, call, **options) for source, call in settled))
        elif events:
            site = next(iter(events[0].stack), None)
            where = f"that {short_path(site.file)}:{site.lineno} uses " if site else ""
            reason = f"the options {where}come from a config file, the command line or a library"
            if site and self.source(site.file) is None:
                reason = f"{short_path(site.file)} is outside the current folder, or cannot be rewritten"
            yield Untried(kind, ", ".join(f"{name}={value}" for name, value in options.items() if value), reason)


def _is_only_unpacked(call: cst.Call) -> bool:
    """Whether all of its options come from a dictionary, as those of a config file do."""
    return bool(call.args) and all(one.star == "**" for one in call.args)
