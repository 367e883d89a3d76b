"""Small changes to a job, as data. Each names a part of the original, so any set of them can be made together."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import libcst as cst

    from line_memprof.editing.configs import Config, Key
    from line_memprof.editing.source import Source


@dataclass(frozen=True)
class Replace:
    source: Source
    node: cst.BaseExpression
    code: str


@dataclass(frozen=True)
class SetKeyword:
    source: Source
    node: cst.Call
    name: str
    code: str | None  # None takes the argument out


@dataclass(frozen=True)
class CallThrough:
    """Turns `f(x)` into `function(f, *arguments, x)`."""

    source: Source
    node: cst.Call
    function: str
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True)
class AddMethod:
    source: Source
    node: cst.ClassDef
    code: str


@dataclass(frozen=True)
class Insert:
    source: Source
    statement: cst.BaseStatement
    code: str
    is_after: bool = True


@dataclass(frozen=True)
class Remove:
    source: Source
    statement: cst.BaseStatement


@dataclass(frozen=True)
class Enclose:
    """Puts neighbouring statements in a `with` block."""

    source: Source
    first: cst.BaseStatement
    last: cst.BaseStatement
    context: str


@dataclass(frozen=True)
class Import:
    source: Source
    module: str


@dataclass(frozen=True)
class Prologue:
    """Code that runs before the script's own imports."""

    source: Source
    code: str


@dataclass(frozen=True)
class SetKey:
    config: Config
    key: Key
    json: str  # the value


@dataclass(frozen=True)
class SetWords:
    """Replaces a stretch of the command, which may be empty."""

    start: int
    stop: int
    words: tuple[str, ...]


@dataclass(frozen=True)
class SetVariable:
    name: str
    value: str


NodeChange = Replace | SetKeyword | CallThrough | AddMethod
SourceChange = NodeChange | Insert | Remove | Enclose | Import | Prologue
Change = SourceChange | SetKey | SetWords | SetVariable


def set_argument(source: Source, call: cst.Call, position: int, name: str, code: str) -> Change:
    """For one that may have been given by position."""
    if given := source.argument(call, name, position):
        return Replace(source, given, code)
    return SetKeyword(source, call, name, code)


def as_code(value: object) -> str:
    return repr(value).replace("'", '"')
