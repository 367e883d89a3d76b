"""Gives a script's constant another value, and leaves the rest of the script as it is."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from line_memprof.editing.changes import Replace
from line_memprof.editing.rewriting import rewritten
from line_memprof.editing.source import Source
from line_memprof.errors import MemprofError, did_you_mean


class Constant:
    """A whole number that a script assigns outside its functions and classes."""

    def __init__(self, path: str, name: str) -> None:
        try:
            self._source = Source(path)
        except (SyntaxError, ValueError, cst.ParserSyntaxError) as error:
            raise MemprofError(f"Cannot read {path} as Python: {str(error).splitlines()[0]}") from None
        assigned = list(_assignments(self._source.module))
        self._values = [value for target, value in assigned if target == name]
        if not self._values:
            raise MemprofError(
                f"{path} assigns no {name} outside its functions. {did_you_mean(name, dict(assigned))} "
                "To vary an argument, put {} in its place."
            )
        self.usual = last.evaluated_value if isinstance(last := self._values[-1], cst.Integer) else None

    def source_with(self, value: int) -> bytes:
        """Every line keeps its number."""
        breaks = {node: "\n" * self._source.code(node).count("\n") for node in self._values}
        changes = [
            Replace(self._source, node, f"({value}{lines})" if lines else str(value)) for node, lines in breaks.items()
        ]
        return rewritten(changes)[self._source]


def _assignments(node: cst.CSTNode) -> Iterator[tuple[str, cst.BaseExpression]]:
    if isinstance(node, cst.Assign | cst.AnnAssign) and node.value is not None:
        for target in [one.target for one in node.targets] if isinstance(node, cst.Assign) else [node.target]:
            yield from _pairs(target, node.value)
    elif not isinstance(node, cst.FunctionDef | cst.ClassDef | cst.BaseExpression):
        for child in node.children:
            yield from _assignments(child)


def _pairs(target: cst.BaseExpression, value: cst.BaseExpression) -> Iterator[tuple[str, cst.BaseExpression]]:
    if isinstance(target, cst.Name):
        yield target.value, value
    elif isinstance(target, cst.Tuple) and isinstance(value, cst.Tuple) and len(target.elements) == len(value.elements):
        for part, its_value in zip(target.elements, value.elements, strict=True):
            yield from _pairs(part.value, its_value.value)
