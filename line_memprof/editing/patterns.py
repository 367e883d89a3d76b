"""Recognises the few shapes of code that a remedy knows how to write in another way."""

from __future__ import annotations

import re

import libcst as cst
from libcst import matchers

from line_memprof.editing.changes import Change, Remove, Replace
from line_memprof.editing.source import Source

_VARIABLE = matchers.Name() | matchers.Attribute()
_LAST_AXIS = re.compile(r"(?:(?:axis|dim)\s*=\s*)?-1")


def is_among_first(source: Source, call: cst.Call, count: int) -> str | None:
    """For a call of a block in a loop over blocks: a test that holds in the loop's first passes."""
    loop = next((outer for outer in source.ancestry(call) if isinstance(outer, cst.For)), None)
    if loop is None:
        return None
    if matchers.matches(loop.iter, _VARIABLE) and source.code(loop.target) == source.code(call.func):
        return f"{source.code(call.func)} in {source.code(loop.iter)}[:{count}]"
    counting = source.as_call(loop.iter)
    if counting and len(counting.args) == 1 and source.called_name(counting) in ("range", "enumerate"):
        return f"{source.code(loop.target).strip('(').partition(',')[0]} < {count}"
    return None


def in_parts(source: Source, call: cst.Call, parts: int) -> Replace | None:
    """Turns `model(x).logits` into a join of that for each part of `x`."""
    if not call.args or call.args[0].star or any(not one.keyword for one in call.args[1:]):
        return None
    whole: cst.BaseExpression = call
    _, parent, grandparent, *_ = *source.ancestry(call), None
    if isinstance(parent, cst.Attribute) and not (isinstance(grandparent, cst.Call) and grandparent.func is parent):
        whole = parent
    batch = call.args[0].value
    given = source.code(batch) if matchers.matches(batch, _VARIABLE | matchers.Call() | matchers.Subscript()) else None
    for_part = source.code(whole.deep_replace(batch, cst.Name("part")))
    return Replace(source, whole, f"torch.cat([{for_part} for part in {given}.chunk({parts})])") if given else None


def without_argmax(source: Source, lineno: int) -> Replace | None:
    """For a function that uses its predictions only to take their argmax: has it take them as they come."""
    functions = (node for node in source.nodes() if isinstance(node, cst.FunctionDef | cst.Lambda))
    function = next((node for node in functions if source.span(node).start.line == lineno), None)
    calls = source.calls_of("argmax", function) if function else []
    if (
        not function
        or len(calls) != 1
        or not calls[0].args
        or not _LAST_AXIS.fullmatch(_bare(source, calls[0].args[-1]))
    ):
        return None
    logits = source.code(calls[0].args[0].value) if len(calls[0].args) == 2 else source.receiver(calls[0])
    uses = [
        node for node in matchers.findall(function, _VARIABLE | matchers.Subscript()) if source.code(node) == logits
    ]
    is_assigned = logits is not None and logits.isidentifier()  # as in `logits, labels = given`
    return Replace(source, calls[0], logits) if logits and len(uses) == 1 + is_assigned else None


def _bare(source: Source, argument: cst.Arg) -> str:
    return source.code(argument).rstrip(", \n")


def fused_with_its_head(source: Source, loss: cst.Call) -> tuple[str, list[Change]] | None:
    """Turns `F.cross_entropy(head(x).view(-1, V), y)` into torch's chunked form, and gives the head's name too.

    The logits may also be a variable that the statement before assigns, if nothing else reads that.
    """
    if len(loss.args) < 2 or any(not one.keyword for one in loss.args[2:]):
        return None
    logits, target, *options = loss.args
    value, changes = logits.value, list[Change]()
    while isinstance(value, cst.Call) and source.called_name(value) in ("view", "reshape", "flatten", "float"):
        value = value.func.value if isinstance(value.func, cst.Attribute) else value.func
    statement = source.line_of_its_own(loss)
    function = next((outer for outer in source.ancestry(loss) if isinstance(outer, cst.FunctionDef)), source.module)
    for before in source.statements_before(statement)[-1:] if statement and isinstance(value, cst.Name) else ():
        name = source.code(value)
        in_all, in_loss = (len(matchers.findall(part, matchers.Name(name))) for part in (function, logits))
        if source.assigned_variable(before) == name and in_all == in_loss + 1:
            value, changes = cst.ensure_type(before, cst.SimpleStatementLine).body[0].value, [Remove(source, before)]  # type: ignore[attr-defined]
    if not (isinstance(value, cst.Call) and len(value.args) == 1 and matchers.matches(value.func, _VARIABLE)):
        return None
    head, hidden = source.code(value.func), source.code(value.args[0].value)
    arguments = [f"({hidden})" if " " in hidden else hidden, f"{head}.weight", source.code(target.value)]
    arguments[0] += ".flatten(0, -2)"
    arguments += [f"linear_bias={head}.bias", *(_bare(source, one) for one in options)]
    arguments.append("options=torch.nn.LinearCrossEntropyOptions()")
    fused = Replace(source, loss, f"torch.nn.functional.linear_cross_entropy({', '.join(arguments)})")
    return head.rpartition(".")[2], [*changes, fused]
