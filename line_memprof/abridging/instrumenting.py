"""Compiles the program's files with calls of `hooks` at its loops, counters and comparisons.

Each hook gives back the value that it was given, so the program still does its own operations, on its own lines.
"""

from __future__ import annotations

import ast
import builtins
import functools
import os
import runpy
from collections.abc import Callable
from types import CodeType
from typing import Any

from line_memprof import origins, patches
from line_memprof.tracing import call_ends

_HOOKS = "__line_memprof_hooks__"  # each instrumented module imports `hooks` by this name

# A site is a constant in the compiled code: its kind, file, function, line and column, and for a comparison in the test
# of an `if`, the lines of the calls that this guards.
Site = tuple[str, str, str, int, int, tuple[int, ...]]

# The training loops of libraries, and their schedules.
_LIGHTNINGS = (
    "loops/",
    "callbacks/model_checkpoint.py",
    "callbacks/finetuning.py",
    "callbacks/stochastic_weight_avg.py",
)
_LIBRARY_FILES = (
    *("/transformers/trainer.py", "/transformers/trainer_callback.py", "/trl/trainer/callbacks.py"),
    *(f"/{package}/{part}" for package in ("lightning/pytorch", "pytorch_lightning") for part in _LIGHTNINGS),
)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)


@functools.cache
def install() -> None:
    def get_code(original: Callable[..., CodeType], loader: Any, name: str) -> CodeType:
        path = loader.get_filename(name)
        return compiled(loader.get_data(path), path) if _is_wanted(path) else original(loader, name)

    patches.LOAD_CODE.wrap(get_code)
    runpy.compile = lambda source, path, _mode: compiled(source, path)  # type: ignore[attr-defined]


def _is_wanted(path: str) -> bool:
    return origins.is_users(path) or any(part in path for part in _LIBRARY_FILES)


def compiled(source: str | bytes, path: str) -> CodeType:
    tree: Any = compile(source, path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    if (path == "<string>" or _is_wanted(path)) and not _imports_numba(tree):
        file = path if origins.is_placeholder(path) else os.path.realpath(path)
        tree = ast.fix_missing_locations(_Instrumenter(file).visit(tree))
        call_ends.note_rewritten(path, tree)
    return compile(tree, path, "exec", dont_inherit=True)


def _imports_numba(tree: ast.AST) -> bool:
    """It compiles functions from their bytecode, and would not know the hooks."""
    imports = (ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom))
    return any("numba" in statement for statement in imports)


def _within(nodes: list[ast.stmt], *, skipping: tuple[type, ...] = _SCOPES) -> list[ast.AST]:
    found: list[ast.AST] = list(nodes)
    for node in found:
        if not isinstance(node, skipping):
            found += ast.iter_child_nodes(node)
    return found


def _is_plain_name(node: ast.expr) -> bool:
    """Such as `state.step`, which can be read a second time with no effect."""
    if isinstance(node, ast.Subscript):
        return isinstance(node.slice, ast.Constant) and _is_plain_name(node.value)
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_plain_name(node.value))


def _read_again(name: ast.expr) -> ast.expr:
    again = ast.parse(ast.unparse(name), mode="eval").body
    for part in ast.walk(again):
        ast.copy_location(part, name)
    return again


def _first_call(block: list[ast.stmt]) -> int | None:
    """The line of the first call that could take memory, which those of builtins and in errors' messages cannot."""
    calls = (node for node in _within(block, skipping=(*_SCOPES, ast.Raise, ast.Assert)) if isinstance(node, ast.Call))
    working = (call for call in calls if not (isinstance(call.func, ast.Name) and hasattr(builtins, call.func.id)))
    return min((call.lineno for call in working), default=None)


class _Instrumenter(ast.NodeTransformer):
    def __init__(self, file: str) -> None:
        self._file, self._function = file, "<module>"
        self._guarded: tuple[int, ...] = ()

    def _hook(self, name: str, kind: str, at: Any, *arguments: ast.expr) -> ast.Call:
        site: Any = kind, self._file, self._function, at.lineno, at.col_offset, self._guarded
        function = ast.Attribute(ast.Name(_HOOKS, ast.Load()), name, ast.Load())
        # Python gives a method call the line on which the attribute ends, so the hook has to be where `at` begins.
        start = ast.Pass(lineno=at.lineno, col_offset=at.col_offset, end_lineno=at.lineno, end_col_offset=at.col_offset)
        return ast.copy_location(ast.Call(function, [ast.Constant(site), *arguments], []), start)

    def _statement(self, call: ast.Call) -> ast.stmt:
        return ast.copy_location(ast.Expr(call), call)

    def _operands(self, kind: str, at: ast.expr, left: ast.expr, right: ast.expr) -> tuple[ast.expr, ast.expr]:
        return self._hook("left", kind, at, left), self._hook("right", kind, at, right)

    def visit_Module(self, node: ast.Module) -> ast.AST:
        self.generic_visit(node)
        start = int(ast.get_docstring(node) is not None)
        start += sum(isinstance(first, ast.ImportFrom) and first.module == "__future__" for first in node.body)
        if start < len(node.body):
            hooks = ast.Import([ast.alias(f"{__package__}.hooks", _HOOKS)])
            node.body.insert(start, ast.copy_location(hooks, node.body[start]))
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        """Its annotations are left alone, since libraries read their text."""
        outer, self._function = self._function, node.name
        node.body = self.generic_visit(ast.Module(node.body, [])).body  # type: ignore[attr-defined]
        self._function = outer
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        if not _yields(node):
            node.iter = self._hook("items", "loop", node, node.iter)
        return node

    def visit_While(self, node: ast.While) -> ast.AST | list[ast.stmt]:
        has_exit = not isinstance(node.test, ast.Constant) or _has_exit(node)
        self.generic_visit(node)
        if _yields(node):
            return node
        kind = "loop" if has_exit else "endless loop"
        node.test = ast.copy_location(ast.BoolOp(ast.And(), [self._hook("goes_on", kind, node), node.test]), node.test)
        return [self._statement(self._hook("begin", kind, node)), node]

    def visit_If(self, node: ast.If) -> ast.AST:
        test, node.test = node.test, ast.Constant(True)
        first_calls = [_first_call(node.body), _first_call(node.orelse)]
        self.generic_visit(node)
        if origins.is_users(self._file):
            self._guarded = tuple(filter(None, first_calls))
            for block, line in zip((node.body, node.orelse), first_calls, strict=True):
                if line:
                    block.insert(0, self._statement(self._hook("enter", "branch", block[0], ast.Constant(line))))
        node.test, self._guarded = self.visit(test), ()
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ops[0], ast.Is | ast.IsNot):
            kind = "member" if isinstance(node.ops[0], ast.In | ast.NotIn) else "limit"
            node.left, node.comparators[0] = self._operands(kind, node, node.left, node.comparators[0])
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Mod):
            node.left, node.right = self._operands("period", node, node.left, node.right)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        index = node.slice.lower if isinstance(node.slice, ast.Slice) else node.slice
        if index and isinstance(node.ctx, ast.Load) and not isinstance(index, ast.Constant | ast.Tuple | ast.Starred):
            node.value, index = self._operands("index", node, node.value, index)
            if isinstance(node.slice, ast.Slice):
                node.slice.lower = index
            else:
                node.slice = index
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        node.value = self._counted(node.target, node.op, node.value)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.value, ast.BinOp) and ast.unparse(node.value.left) == ast.unparse(node.targets[0]):
            node.value.right = self._counted(node.targets[0], node.value.op, node.value.right)
        return node

    def _counted(self, target: ast.expr, operator: ast.operator, amount: ast.expr) -> ast.expr:
        if not (isinstance(operator, ast.Add | ast.Sub) and _is_plain_name(target)):
            return amount
        owner = _read_again(target.value) if isinstance(target, ast.Attribute | ast.Subscript) else ast.Constant(None)
        kind = "count up" if isinstance(operator, ast.Add) else "count down"
        return self._hook("count", kind, target, owner, _read_again(target), amount)

    def visit_Expr(self, node: ast.Expr) -> ast.AST | list[ast.stmt]:
        method = node.value.func if isinstance(node.value, ast.Call) else None
        adds = (
            isinstance(method, ast.Attribute) and method.attr in ("append", "extend") and _is_plain_name(method.value)
        )
        self.generic_visit(node)
        if not adds:
            return node
        return [node, self._statement(self._hook("added", "list", node, _read_again(method.value)))]  # type: ignore[union-attr]


def _yields(loop: ast.For | ast.While) -> bool:
    """Such a loop only feeds another, and it is that one which jumps."""
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in _within(loop.body))


def _has_exit(loop: ast.While) -> bool:
    has_break = any(isinstance(node, ast.Break) for node in _within(loop.body, skipping=(*_SCOPES, *_LOOPS)))
    return has_break or any(isinstance(node, ast.Return) for node in _within(loop.body))
