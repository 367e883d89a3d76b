"""Resolves `-p` targets from source text, so that a misspelt one is refused before the program starts."""

from __future__ import annotations

import ast
import importlib.util
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from line_memprof.cli.modules import find_module, module_names
from line_memprof.errors import MemprofError, did_you_mean
from line_memprof.session.settings import LateTarget
from line_memprof.tracing.watchlist import Region

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Resolved = list[Region] | list[LateTarget]


def resolve(target: str, main_file: str | None, command: str | None) -> Resolved:
    """A path, a name in the program's main file, or a dotted name that starts with a module."""
    is_path = os.path.isfile(target) or os.sep in target or target in (".", "..") or target.endswith(".py")
    if is_path and os.path.exists(target):
        return [Region(target, os.path.realpath(target))]
    if is_path:
        near = [str(path) for path in Path(target).parent.glob("*")]
        raise MemprofError(f"Unknown target {target}: there is no such file. {did_you_mean(target, near)}")

    parts = target.replace(":", ".").removeprefix("__main__.").split(".")
    path = "<string>" if command is not None else os.path.realpath(main_file or "")
    if parts == ["__main__"]:
        return [Region(target, path)]
    main = _parse(command, path)
    bound = _bindings(main.body)
    if isinstance(bound.get(parts[0]), Definition):
        return _in_source(target, main, path, None, parts)
    if isinstance(imported := bound.get(parts[0]), str):
        parts = [*imported.split("."), *parts[1:]]

    for length in range(len(parts), 0, -1):
        if spec := find_module(module := ".".join(parts[:length])):
            break
    else:
        if os.path.isdir(target):
            return [Region(target, os.path.realpath(target))]
        methods = [
            f"{name}.{inner}"
            for name, node in bound.items()
            if isinstance(node, ast.ClassDef)
            for inner in _bindings(node.body)
        ]
        near = [name for name in methods if name.endswith(f".{target}")]
        hint = f"Did you mean {' or '.join(near)}?" if near else did_you_mean(parts[0], [*bound, *module_names(None)])
        raise MemprofError(
            f"Unknown target {target}: it is not a path, a module, or a definition in the script. {hint}"
        )
    if length == len(parts):
        places = spec.submodule_search_locations or [spec.origin or ""]
        return [Region(target, os.path.realpath(place)) for place in places]
    origin = os.path.realpath(spec.origin or "")
    return _in_source(
        target, _parse(None, origin), origin, None if origin == path else module, parts[length:], module_names(spec)
    )


def _parse(source: str | None, path: str) -> ast.Module:
    """Empty if it cannot be read: running it will say why."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(importlib.util.decode_source(Path(path).read_bytes()) if source is None else source)
    except (OSError, SyntaxError, ValueError):
        return ast.Module([], [])


def _statements(body: list[ast.AST]) -> Iterator[ast.AST]:
    """Everything in one scope, through `if`, `try` and the like."""
    for node in body:
        yield node
        if not isinstance(node, Definition | ast.Lambda):
            yield from _statements(list(ast.iter_child_nodes(node)))


def _bindings(body: list[ast.stmt]) -> dict[str, Definition | str | None]:
    """Each name's definition, the dotted name that it imports, or None if only running the code can tell."""
    bound: dict[str, Definition | str | None] = {}
    for node in _statements(list(body)):
        if isinstance(node, Definition):
            bound[node.name] = node
        elif isinstance(node, ast.Import):
            bound |= {one.asname: one.name for one in node.names if one.asname}
        elif isinstance(node, ast.ImportFrom):
            bound |= {one.asname or one.name: None if node.level else f"{node.module}.{one.name}" for one in node.names}
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound.setdefault(node.id, None)
    return bound


def _in_source(
    target: str, tree: ast.Module, path: str, module: str | None, names: list[str], submodules: Sequence[str] = ()
) -> Resolved:
    """`module` is None for the main file, which is never imported."""
    scopes: list[ast.Module | Definition] = [tree]
    for name in (name for name in names if name != "<locals>"):
        members = [node for scope in scopes for node in _statements(list(scope.body))]
        # A name can have several definitions: a property's parts, or the branches of an `if`.
        if found := [node for node in members if isinstance(node, Definition) and node.name == name]:
            scopes = list(found)
            continue
        scope = scopes[-1]
        bound = _bindings(scope.body)
        if module and (name in bound or _may_hide_names(scope, path)):
            return [LateTarget(target, module, ".".join(names))]
        hint = did_you_mean(name, [*bound, *(submodules if scope is tree else ())])
        raise MemprofError(
            f"Unknown target {target}: there is no {name!r} in {getattr(scope, 'name', module or path)}. {hint}"
        )
    return [
        Region(
            target,
            path,
            min(one.lineno for one in (node, *node.decorator_list)),
            node.end_lineno or node.lineno,
            not isinstance(node, ast.ClassDef),
        )
        for node in scopes
        if isinstance(node, Definition)
    ]


def _may_hide_names(scope: ast.Module | Definition, path: str) -> bool:
    """Inheritance, `import *`, and lazy or compiled modules add names that the text does not show."""
    if not isinstance(scope, ast.Module):
        return bool(getattr(scope, "bases", None))
    if os.path.isfile(path) and not path.endswith(".py"):
        return True
    words = {getattr(node, field, None) for node in ast.walk(scope) for field in ("id", "attr", "name")}
    return not words.isdisjoint({"*", "__getattr__", "globals", "modules"})
