"""A user's file as a syntax tree that keeps its formatting, and the places in it."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator
from pathlib import Path

import libcst as cst
from libcst import matchers
from libcst.metadata import CodeRange, MetadataWrapper, ParentNodeProvider, PositionProvider, ScopeProvider

from line_memprof.data.calls import Call, Site

Block = cst.Module | cst.IndentedBlock
_SCOPES = cst.FunctionDef, cst.ClassDef, cst.Module
_RUN_LATER = cst.FunctionDef, cst.Lambda, cst.GeneratorExp
_LEAVES_BLOCK = matchers.SimpleStatementLine([matchers.ZeroOrMore(), matchers.Return() | matchers.Raise()])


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
        calls = [node for node in self.nodes() if isinstance(node, cst.Call) and self.covers(node, site.lineno)]
        if site.call_end is None:  # a guess among several would edit the wrong one
            return calls[0] if len(calls) == 1 else None
        lineno, offset = site.call_end
        end = lineno, len(self._lines[lineno - 1][:offset].decode(errors="ignore"))
        return next((node for node in calls if (self.span(node).end.line, self.span(node).end.column) == end), None)

    def statement_at(self, lineno: int) -> cst.BaseStatement | None:
        """The innermost one that has lines of its own."""
        found = [node for node in self.nodes() if isinstance(node, cst.BaseStatement) and self.covers(node, lineno)]
        found = [node for node in found if isinstance(self._parents[node], Block)]  # an `elif` is in no block
        return max(found, key=lambda node: len(list(self.ancestry(node))), default=None)

    def _block_of(self, statement: cst.BaseStatement) -> list[cst.BaseStatement]:
        block = self._parents[statement]
        assert isinstance(block, Block)
        return list(block.body)

    def statements_before(self, statement: cst.BaseStatement) -> list[cst.BaseStatement]:
        """In its own block."""
        block = self._block_of(statement)
        return block[: block.index(statement)]

    def outermost_statement(self, node: cst.CSTNode) -> cst.BaseStatement:
        return [outer for outer in self.ancestry(node) if isinstance(outer, cst.BaseStatement)][-1]

    def line_of_its_own(self, call: cst.Call) -> cst.SimpleStatementLine | None:
        """The call's statement, unless that shares its line or has a body."""
        statement = self.statement_at(self.span(call).start.line)
        return statement if isinstance(statement, cst.SimpleStatementLine) and len(statement.body) == 1 else None

    def led_to(self, statement: cst.BaseStatement, calls: list[Call]) -> bool:
        """Whether the statement was running as any of the calls was made."""
        return any(
            site.file == self.path and self.covers(statement, site.lineno) for call in calls for site in call.stack
        )

    def yields(self, statement: cst.BaseStatement) -> bool:
        return bool(matchers.findall(statement, matchers.Yield()))

    def uses_attribute(self, node: cst.CSTNode, name: str) -> bool:
        return bool(matchers.findall(node, matchers.Attribute(attr=matchers.Name(name))))

    def class_around(self, node: cst.CSTNode) -> cst.ClassDef | None:
        return next((outer for outer in self.ancestry(node) if isinstance(outer, cst.ClassDef)), None)

    def defines(self, owner: cst.ClassDef, method: str) -> bool:
        return bool(matchers.findall(owner, matchers.FunctionDef(matchers.Name(method))))

    def argument(self, call: cst.Call, name: str, position: int | None = None) -> cst.BaseExpression | None:
        by_position = call.args[position : position + 1] if position is not None else ()
        given = next((one for one in by_position if not (one.keyword or one.star)), None) or keyword_of(call, name)
        return given.value if given else None

    def receiver(self, call: cst.Call) -> str | None:
        """The `pipe.vae` of `pipe.vae.decode(x)`."""
        return self.code(call.func.value) if isinstance(call.func, cst.Attribute) else None

    def object_called(self, call: cst.Call, *, is_by_method: bool) -> str | None:
        """None unless that is a variable, which can be read again."""
        code = self.receiver(call) if is_by_method else self.code(call.func)
        return code if code and all(part.isidentifier() for part in code.split(".")) else None

    def called_name(self, call: cst.Call) -> str:
        return self.code(call.func).rpartition(".")[2]

    def calls_of(self, name: str, within: cst.CSTNode | None = None) -> list[cst.Call]:
        calls = (
            node for node in matchers.findall(within or self.module, matchers.Call()) if isinstance(node, cst.Call)
        )
        return [call for call in calls if self.called_name(call) == name]

    def is_assigned(self, expression: cst.BaseExpression) -> bool:
        return isinstance(self._parents[expression], cst.Assign)

    def as_call(self, node: cst.CSTNode | None) -> cst.Call | None:
        return node if isinstance(node, cst.Call) else None

    def values_given(self, names: Collection[str]) -> Iterator[cst.BaseExpression]:
        """Wherever an option of such a name is set: as an argument, a dictionary's entry or by assignment."""
        for node in self.nodes():
            if isinstance(node, cst.Arg) and node.keyword:
                name = node.keyword.value
            elif isinstance(node, cst.DictElement):
                name = self.code(node.key).strip("\"'")
            elif isinstance(node, cst.Assign):
                name = self.code(node.targets[0].target).rpartition(".")[2]
            else:
                continue
            if name in names:
                yield node.value

    def assigned_variable(self, statement: cst.BaseStatement) -> str | None:
        """As in `model` or `self.model`."""
        target = _target_of(statement)
        return self.code(target) if isinstance(target, cst.Name | cst.Attribute) else None

    def has_private_variables(self, statement: cst.BaseStatement, *, is_script: bool) -> bool:
        """Whether no other file can read what the statement assigns."""
        scope = next(outer for outer in self.ancestry(statement) if isinstance(outer, _SCOPES))
        return isinstance(scope, cst.FunctionDef) or (is_script and isinstance(scope, cst.Module))

    def last_uses(self, assignment: cst.BaseStatement) -> dict[str, cst.BaseStatement]:
        """For each variable that it assigns, the statement of the same block after which that could be deleted."""
        target = _target_of(assignment)
        parts = [element.value for element in target.elements] if isinstance(target, cst.Tuple) else [target]
        names = [part for part in parts if isinstance(part, cst.Name)]
        return {name.value: last for name in names if (last := self._last_use(assignment, name))}

    def _last_use(self, assignment: cst.BaseStatement, target: cst.Name) -> cst.BaseStatement | None:
        """None if the variable is read outside the rest of the block, or by a function at any time."""
        block, scope = self._block_of(assignment), self._wrapper.resolve(ScopeProvider)[target]
        later, last = block[block.index(assignment) + 1 :], assignment
        for access in (access for binding in (scope[target.value] if scope else ()) for access in binding.references):
            around = list(self.ancestry(access.node))
            holder = next((statement for statement in later if statement in around), None)
            if holder is None or any(isinstance(outer, _RUN_LATER) for outer in around[: around.index(holder) + 1]):
                return None
            last = max(last, holder, key=block.index)
        return None if matchers.matches(last, _LEAVES_BLOCK) else last

    def imports(self, name: str) -> bool:
        """Whether a plain `import` among the module's own statements binds it."""
        lines = (line for line in self.module.body if isinstance(line, cst.SimpleStatementLine))
        statements = (small for line in lines for small in line.body if isinstance(small, cst.Import))
        aliases = (alias for statement in statements for alias in statement.names)
        return any(not alias.asname and f"{alias.evaluated_name}.".startswith(f"{name}.") for alias in aliases)


@functools.cache
def load(path: str) -> Source | None:
    """None if it could not be written back byte for byte."""
    try:
        source = Source(path)
    except (OSError, ValueError, SyntaxError, RecursionError, cst.ParserSyntaxError):
        return None
    return source if source.module.bytes == source.content else None


def keyword_of(call: cst.Call, name: str) -> cst.Arg | None:
    return next((argument for argument in call.args if argument.keyword and argument.keyword.value == name), None)


def _target_of(statement: cst.BaseStatement) -> cst.BaseExpression | None:
    """None unless the statement is one plain assignment."""
    if not (isinstance(statement, cst.SimpleStatementLine) and len(statement.body) == 1):
        return None
    small = statement.body[0]
    if isinstance(small, cst.AnnAssign):
        return small.target
    return small.targets[0].target if isinstance(small, cst.Assign) else None
