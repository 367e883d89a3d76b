"""Tells which of a line's calls is running, by where it ends in the source."""

from __future__ import annotations

import ast
import copy
import dis
import functools
import itertools
import sys
import warnings
from collections import defaultdict
from types import CodeType, FrameType

from line_memprof.tracing.code_objects import nested_code
from line_memprof.tracing.source_text import read_source

End = tuple[int, int]  # a line, and a column in UTF-8 bytes
_MARKS_PER_LINE = 256
_rewritten: dict[str, ast.Module] = {}  # by file


def note_rewritten(filename: str, tree: ast.Module) -> None:
    """The file runs as this tree, which has more calls than its text."""
    if sys.version_info < (3, 11):
        _rewritten[filename] = tree


def end_of_running_call(frame: FrameType) -> End | None:
    code = frame.f_code
    if sys.version_info >= (3, 11):
        _, line, _, column = next(itertools.islice(code.co_positions(), frame.f_lasti // 2, None), [None] * 4)
        return (line, column) if line and column else None
    source = _rewritten.get(code.co_filename) or "".join(read_source(code.co_filename))
    return _marked_copy(source).end_of_call(frame)


class _MarkedCopy:
    """Python 3.10 keeps no columns. So the file is compiled again, with a line number of its own for each call.

    The copy's calls come in the same order as the running code's, whatever order Python evaluates them in.
    """

    def __init__(self, source: str | ast.Module) -> None:
        self._ends: dict[int, End] = {}  # by mark
        self._codes: list[CodeType] = []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the program has been shown them already
            try:
                tree = ast.parse(source) if isinstance(source, str) else copy.deepcopy(source)
                self._mark(tree)
                module = compile(tree, "<marked>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
            except (SyntaxError, ValueError, RecursionError):
                return
        self._codes = [module, *(code for code, _ in nested_code(module, "<module>"))]

    def _mark(self, tree: ast.AST) -> None:
        for node in ast.walk(tree):
            for field in "lineno", "end_lineno":
                if line := getattr(node, field, None):
                    setattr(node, field, line * _MARKS_PER_LINE)
        marks_used: dict[int, int] = defaultdict(int)
        for call in [node for node in ast.walk(tree) if isinstance(node, ast.Call)]:
            end = (call.end_lineno or 0) // _MARKS_PER_LINE, call.end_col_offset or 0
            # Python puts a method's call on the line of the method's name.
            for node, field in (call, "lineno"), (call.func, "end_lineno"):
                line = getattr(node, field)
                marks_used[line] += 1
                if marks_used[line] < _MARKS_PER_LINE:
                    setattr(node, field, mark := line + marks_used[line])
                    self._ends[mark] = end

    def end_of_call(self, frame: FrameType) -> End | None:
        """None if the running code is not what the file compiles to, or two functions on the line are alike."""
        code = frame.f_code
        offsets = [offset for offset, line in _calls_in(code) if line == frame.f_lineno]
        if frame.f_lasti not in offsets:
            return None
        ends = set()
        for marked in self._codes:
            if marked.co_name == code.co_name:
                marks = [mark for _, mark in _calls_in(marked) if mark // _MARKS_PER_LINE == frame.f_lineno]
                if len(marks) == len(offsets):
                    ends.add(self._ends.get(marks[offsets.index(frame.f_lasti)]))
        return ends.pop() if len(ends) == 1 else None


_marked_copy = functools.lru_cache(maxsize=8)(_MarkedCopy)


def _calls_in(code: CodeType) -> list[tuple[int, int]]:
    """The offset and the line of each instruction that makes a call."""
    return [
        (offset, line)
        for start, end, line in code.co_lines()
        for offset in range(start, end, 2)
        if line and dis.opname[code.co_code[offset]].startswith("CALL_")
    ]
