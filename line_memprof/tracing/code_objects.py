"""Finds the code behind what a user names, and the code nested in that."""

from __future__ import annotations

import ast
import functools
import inspect
import operator
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from line_memprof import internals

_MOST_WRAPPERS = 100
_END = operator.itemgetter(1)


def functions_behind(target: Any, depth: int = 0) -> list[FunctionType]:
    """The Python functions that do a callable's work; a property can have three."""
    if depth > _MOST_WRAPPERS:
        return []
    inner: list[Any]
    if isinstance(target, MethodType | staticmethod | classmethod):
        inner = [target.__func__]
    elif isinstance(target, property):
        inner = [target.fget, target.fset, target.fdel]
    elif isinstance(
        target, functools.partial | functools.partialmethod | functools.cached_property | functools.singledispatchmethod
    ):
        inner = [target.func]
    elif inspect.getattr_static(target, "__wrapped__", None) is not None:
        inner = [target.__wrapped__]
    elif isinstance(target, FunctionType):
        return [target]
    elif is_torch_module(target):
        inner = [getattr(target, internals.COMPILED_MODULES_ORIGINAL, target).forward]
    elif callable(target) and isinstance(call := inspect.getattr_static(type(target), "__call__", None), FunctionType):
        inner = [call]
    else:
        return []
    return [function for one in inner for function in functions_behind(one, depth + 1)]


def is_torch_module(target: object) -> bool:
    return any(
        (kind.__module__, kind.__name__) == ("torch.nn.modules.module", "Module") for kind in type(target).__mro__
    )


def functions_in(scope: type | ModuleType, seen: set[int] | None = None) -> Iterator[FunctionType]:
    """The functions that a class or module defines, those of its own classes included."""
    seen = set() if seen is None else seen
    seen.add(id(scope))
    is_module = isinstance(scope, ModuleType)
    home = scope.__name__ if is_module else scope.__module__
    for member in list(vars(scope).values()):
        # By type(), since asking a lazy proxy for its class can import things.
        if issubclass(type(member), type):
            is_own = member.__module__ == home and (
                is_module or member.__qualname__.startswith(f"{scope.__qualname__}.")
            )
            if is_own and id(member) not in seen:
                yield from functions_in(member, seen)
        elif not issubclass(type(member), ModuleType):
            yield from (
                function for function in functions_behind(member) if not is_module or function.__module__ == home
            )


def nested_code(code: CodeType, name: str) -> Iterator[tuple[CodeType, str]]:
    """Every code object inside `code`, with its qualified name, which Python 3.10 does not record."""
    has_locals = code.co_flags & inspect.CO_OPTIMIZED and not code.co_name.endswith(("comp>", "expr>"))
    prefix = "" if name == "<module>" else f"{name}.<locals>." if has_locals else f"{name}."
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner_name = getattr(constant, "co_qualname", prefix + constant.co_name)
            yield constant, inner_name
            yield from nested_code(constant, inner_name)


def code_in_source(filename: str, source: list[str]) -> dict[CodeType, str]:
    """A copy of each function's code, with its qualified name. Outer ones come first."""
    return _code_in_text(filename, "".join(source))


@functools.lru_cache(8)
def _code_in_text(filename: str, text: str) -> dict[CodeType, str]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the program has been shown them already
            module = compile(text, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):
        return {}
    return dict(nested_code(module, "<module>"))


def line_numbers(code: CodeType) -> set[int]:
    return {number for _, _, number in code.co_lines() if number}


def last_line(code: CodeType, starting_on: set[int] | None = None) -> int:
    """Where the code ends, or where those of its statements end that start on the given lines."""
    if not hasattr(code, "co_positions"):
        ends = [number for number in line_numbers(code) if starting_on is None or number in starting_on]
    elif starting_on is None:
        ends = list(filter(None, map(_END, code.co_positions())))
    else:
        ends = [end for start, end, _, _ in code.co_positions() if end and start in starting_on]
    for inner in code.co_consts:
        if type(inner) is CodeType and (starting_on is None or inner.co_firstlineno in starting_on):
            ends.append(last_line(inner))
    return max(ends, default=code.co_firstlineno)
