"""Gives a script's constant another value, and leaves the rest of its bytes as they are."""

from __future__ import annotations

import ast
import io
import tokenize
from collections.abc import Iterator
from pathlib import Path

from line_memprof.errors import MemprofError, did_you_mean


class Constant:
    """A whole number that a script assigns outside its functions and classes."""

    def __init__(self, path: str, name: str) -> None:
        content = Path(path).read_bytes()
        try:
            self._encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
            text = content.decode(self._encoding)
            assigned = list(_assignments(ast.parse(text, path)))
        except (SyntaxError, ValueError) as error:
            raise MemprofError(f"Cannot read {path} as Python: {error}.") from None
        self._lines = text.encode().splitlines(keepends=True)  # the parser's columns count UTF-8 bytes
        self._values = [value for target, value in assigned if target == name]
        if not self._values:
            raise MemprofError(
                f"{path} assigns no {name} outside its functions. {did_you_mean(name, dict(assigned))} "
                "To vary an argument, put {} in its place."
            )
        last = self._values[-1]
        self.usual = last.value if isinstance(last, ast.Constant) and type(last.value) is int else None

    def source_with(self, value: int) -> bytes:
        """Every line keeps its number."""
        lines = list(self._lines)
        for node in sorted(self._values, key=lambda node: (node.lineno, node.col_offset), reverse=True):
            first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
            number = b"(%d%s)" % (value, b"\n" * (last - first)) if last > first else b"%d" % value
            whole = lines[first][: node.col_offset] + number + lines[last][node.end_col_offset :]
            lines[first : last + 1] = whole.splitlines(keepends=True)
        return b"".join(lines).decode().encode(self._encoding)


def _assignments(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            yield from _pairs(target, node.value)
    elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _assignments(child)


def _pairs(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
        for part, its_value in zip(target.elts, value.elts, strict=True):
            yield from _pairs(part, its_value)
