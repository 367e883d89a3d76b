"""Makes changes to syntax trees, and keeps the rest of each file as it was saved."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import libcst as cst
from libcst import matchers

from line_memprof.editing.changes import (
    AddMethod,
    CallThrough,
    Enclose,
    Import,
    Insert,
    NodeChange,
    Prologue,
    Remove,
    Replace,
    SourceChange,
)
from line_memprof.editing.source import Block, Source, keyword_of

_TIGHT_EQUAL = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))


def _changed(node: Any, change: NodeChange) -> cst.CSTNode:
    if isinstance(change, Replace):
        return cst.parse_expression(change.code)
    if isinstance(change, CallThrough):
        first = [node.func, *map(cst.parse_expression, change.arguments)]
        call: cst.Call = node.with_changes(func=cst.parse_expression(change.function))
        return call.with_changes(args=[*map(cst.Arg, first), *node.args])
    if isinstance(change, AddMethod):
        method = cst.parse_statement(change.code).with_changes(leading_lines=[cst.EmptyLine(indent=False)])
        owner: cst.ClassDef = node.with_changes(body=node.body.with_changes(body=[*node.body.body, method]))
        return owner
    return _with_keyword(node, change.name, change.code) if change.code else _without_keyword(node, change.name)


def _with_keyword(call: cst.Call, name: str, value: str) -> cst.Call:
    expression = cst.parse_expression(value)
    if present := keyword_of(call, name):
        return call.with_changes(
            args=[one.with_changes(value=expression) if one is present else one for one in call.args]
        )
    added = cst.Arg(expression, cst.Name(name), _TIGHT_EQUAL)
    if not call.args:
        return call.with_changes(args=[added])
    *others, last = call.args
    if isinstance(last.value, cst.GeneratorExp) and not last.value.lpar:
        last = last.with_changes(value=last.value.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()]))
    # The new last argument takes over the line break before the bracket, and any comment stays on its own line.
    closing = last.comma.whitespace_after if isinstance(last.comma, cst.Comma) else last.whitespace_after_arg
    before = others[-1].comma.whitespace_after if others and isinstance(others[-1].comma, cst.Comma) else None
    before = before or call.whitespace_before_args
    gap: cst.BaseParenthesizableWhitespace = cst.SimpleWhitespace(" ")
    if isinstance(before, cst.ParenthesizedWhitespace) and isinstance(closing, cst.ParenthesizedWhitespace):
        gap = before.with_changes(first_line=closing.first_line, empty_lines=())
        closing = closing.with_changes(first_line=cst.TrailingWhitespace(newline=closing.first_line.newline))
    ending = (
        {"comma": cst.Comma(whitespace_after=closing)}
        if isinstance(last.comma, cst.Comma)
        else {"whitespace_after_arg": closing}
    )
    last = last.with_changes(comma=cst.Comma(whitespace_after=gap), whitespace_after_arg=cst.SimpleWhitespace(""))
    return call.with_changes(args=[*others, last, added.with_changes(**ending)])


def _without_keyword(call: cst.Call, name: str) -> cst.Call:
    gone = keyword_of(call, name)
    kept = [one for one in call.args if one is not gone]
    if gone and gone is call.args[-1] and kept:
        kept[-1] = kept[-1].with_changes(comma=gone.comma, whitespace_after_arg=gone.whitespace_after_arg)
    return call.with_changes(args=kept)


def rewritten(changes: Iterable[SourceChange]) -> dict[Source, bytes]:
    by_source: dict[Source, list[SourceChange]] = defaultdict(list)
    for change in dict.fromkeys(changes):
        by_source[change.source].append(change)
    return {source: source.module.visit(_Rewriter(source, own)).bytes for source, own in by_source.items()}


class _Slot(NamedTuple):
    """What takes one statement's place."""

    before: list[Any]
    own: list[Any]
    after: list[Any]


class _Rewriter(cst.CSTTransformer):
    def __init__(self, source: Source, changes: list[SourceChange]) -> None:
        self._source, self._changes = source, changes

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if isinstance(original_node, Block):
            updated_node = updated_node.with_changes(body=self._body(original_node.body, updated_node.body))
        for change in self._changes:
            if isinstance(change, NodeChange) and change.node is original_node:
                updated_node = _changed(updated_node, change)
        return self._with_opening(updated_node) if isinstance(updated_node, cst.Module) else updated_node

    def _parse(self, code: str) -> list[Any]:
        return list(cst.parse_module(code + "\n").body)

    def _body(self, originals: Sequence[Any], updated: Sequence[Any]) -> list[Any]:
        slots = {original: _Slot([], [one], []) for original, one in zip(originals, updated, strict=True)}
        for change in self._changes:
            if isinstance(change, Remove) and change.statement in slots:
                slots[change.statement].own.clear()
            elif isinstance(change, Insert) and change.statement in slots:
                slot = slots[change.statement]
                (slot.after if change.is_after else slot.before).extend(self._parse(change.code))
        for change in self._changes:
            if isinstance(change, Enclose) and change.first in slots:
                span = [
                    slots[one] for one in originals[originals.index(change.first) : originals.index(change.last) + 1]
                ]
                parts = [part for slot in span for part in slot][1:-1]  # what is inserted at its ends stays outside
                if inside := [one for part in parts for one in part]:
                    for part in parts:
                        part.clear()
                    span[0].own.append(self._enclosed(change, inside))
        return [one for slot in slots.values() for part in slot for one in part]

    def _enclosed(self, change: Enclose, inside: list[Any]) -> cst.BaseStatement:
        body = cst.IndentedBlock([inside[0].with_changes(leading_lines=()), *inside[1:]])
        item = cst.WithItem(cst.parse_expression(change.context))
        return cst.With([item], body, leading_lines=inside[0].leading_lines)

    def _with_opening(self, module: cst.Module) -> cst.Module:
        """A new import follows the opening imports, which may set options that torch reads as it loads."""
        body = list(module.body)
        start = next((at for at, one in enumerate(body) if not matchers.matches(one, _FIRST_OF_ALL)), len(body))
        imports = [at for at, one in enumerate(body) if matchers.matches(one, _IMPORT)]
        definitions = [at for at, one in enumerate(body) if not isinstance(one, cst.SimpleStatementLine)]
        first_use = min(
            [len(body), *definitions, *(at for at, one in enumerate(body) if _mentions(one, self._wanted()))]
        )
        end = max([start, *(at + 1 for at in imports if at < first_use)])
        body[end:end] = [new for name in self._wanted() for new in self._parse(f"import {name}")]
        prologues = [one.code for one in self._changes if isinstance(one, Prologue)]
        body[start:start] = [new for code in prologues for new in self._parse(code)]
        return module.with_changes(body=body)

    def _wanted(self) -> list[str]:
        return [one.module for one in self._changes if isinstance(one, Import) and not self._source.imports(one.module)]


def _mentions(statement: cst.CSTNode, modules: list[str]) -> bool:
    names = matchers.Name(matchers.MatchIfTrue(lambda name: any(one.partition(".")[0] == name for one in modules)))
    return not matchers.matches(statement, _IMPORT) and bool(matchers.findall(statement, matchers.Attribute(names)))


_IMPORT = matchers.SimpleStatementLine([matchers.Import() | matchers.ImportFrom(), matchers.ZeroOrMore()])
_FIRST_OF_ALL = matchers.SimpleStatementLine(
    [matchers.Expr(matchers.SimpleString()) | matchers.ImportFrom(matchers.Name("__future__"))]
)
