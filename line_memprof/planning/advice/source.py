"""A user's file as a syntax tree that keeps its formatting, and the places in it."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, ParentNodeProvider, PositionProvider, ScopeProvider

from line_memprof.planning.events import Site

Block = cst.Module | cst.IndentedBlock


class Source:
    def __init__(self, path: str) -> None:
        self.path, self.content = path, Path(path).read_bytes()
        self._wrapper = MetadataWrapper(cst.parse_module(self.content))
        self.module = self._wrapper.module
        self._lines = self.module.code.encode().splitlines()
        self._spans = self._wrapper.resolve(PositionProvider)
        self._parents = self._wrapper.resolve(ParentNodeProvider)

    def span(self, node: cst.CSTNode) -> CodeRange:
        return self._spans[node]

    def covers(self, node: cst.CSTNode, lineno: int) -> bool:
        return self.span(node).start.line <= lineno <= self.span(node).end.line

    def code(self, node: cst.CSTNode) -> str:
        return self.module.code_for_node(node)

    def nodes(self) -> Iterator[cst.CSTNode]:
        return iter(self._spans)

    def ancestry(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """The node, and those that contain it."""
        yield node
        while node in self._parents:
            yield (node := self._parents[node])

    def call_at(self, site: Site) -> cst.Call | None:
        calls = [one for one in self.nodes() if isinstance(one, cst.Call) and self.covers(one, site.lineno)]
        if site.call_end is None:  # then the line has to have one outermost call
            calls = [one for one in calls if self.span(one).start.line == site.lineno]
            calls = [one for one in calls if not any(other in calls for other in list(self.ancestry(one))[1:])]
            return calls[0] if len(calls) == 1 else None
        lineno, offset = site.call_end
        end = lineno, len(self._lines[lineno - 1][:offset].decode(errors="ignore"))
        return next((one for one in calls if (self.span(one).end.line, self.span(one).end.column) == end), None)

    def statement_at(self, lineno: int) -> cst.BaseStatement | None:
        """The innermost one that has lines of its own."""
        found = [one for one in self.nodes() if isinstance(one, cst.BaseStatement) and self.covers(one, lineno)]
        found = [one for one in found if isinstance(self._parents[one], Block)]  # an `elif` is in no block
        return max(found, key=lambda one: len(list(self.ancestry(one))), default=None)

    def block_of(self, statement: cst.BaseStatement) -> Block:
        block = self._parents[statement]
        assert isinstance(block, Block)
        return block

    def uses_of(self, target: cst.Name) -> list[cst.CSTNode]:
        """Everywhere that the variable is read, also in nested functions."""
        scope = self._wrapper.resolve(ScopeProvider)[target]
        return [access.node for one in (scope[target.value] if scope else ()) for access in one.references]

    def imports(self, name: str) -> bool:
        """Whether a plain `import` among the module's own statements binds it."""
        lines = (line for line in self.module.body if isinstance(line, cst.SimpleStatementLine))
        aliases = (alias for line in lines for one in line.body if isinstance(one, cst.Import) for alias in one.names)
        return any(not one.asname and f"{one.evaluated_name}.".startswith(f"{name}.") for one in aliases)


@functools.cache
def load(path: str) -> Source | None:
    """None if it could not be written back byte for byte."""
    try:
        source = Source(path)
    except (OSError, ValueError, SyntaxError, RecursionError, cst.ParserSyntaxError):
        return None
    return source if source.module.bytes == source.content else None


def keyword_of(call: cst.Call, name: str) -> cst.Arg | None:
    return next((one for one in call.args if one.keyword and one.keyword.value == name), None)


def assignment_in(statement: cst.BaseStatement | None) -> cst.BaseExpression | None:
    """The target, if the statement is one plain assignment."""
    if not (isinstance(statement, cst.SimpleStatementLine) and len(statement.body) == 1):
        return None
    small = statement.body[0]
    if isinstance(small, cst.AnnAssign):
        return small.target
    return small.targets[0].target if isinstance(small, cst.Assign) else None
