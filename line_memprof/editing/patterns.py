"""Recognises the few shapes of code that a remedy knows how to write in another way."""

from __future__ import annotations

import re

import libcst as cst
from libcst import matchers

from line_memprof.editing.changes import Replace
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


def fused_with_its_head(source: Source, lineno: int) -> Replace | None:
    """Turns `F.cross_entropy(head(x).view(-1, V), y)` into torch's chunked form, which never holds all the logits."""
    losses = [call for call in source.calls_of("cross_entropy") if source.covers(call, lineno)]
    if len(losses) != 1 or len(losses[0].args) < 2 or any(not one.keyword for one in losses[0].args[2:]):
        return None
    logits, target, *options = losses[0].args
    head = source.as_call(logits.value)
    while head and source.called_name(head) in ("view", "reshape", "flatten", "float"):
        head = source.as_call(cst.ensure_type(head.func, cst.Attribute).value)
    if not head or len(head.args) != 1 or not matchers.matches(head.func, _VARIABLE):
        return None
    layer, hidden = source.code(head.func), source.code(head.args[0].value)
    arguments = [f"({hidden})" if " " in hidden else hidden, f"{layer}.weight", source.code(target.value)]
    arguments[0] += ".flatten(0, -2)"
    arguments += [f"linear_bias={layer}.bias", *(_bare(source, one) for one in options)]
    arguments.append("options=torch.nn.LinearCrossEntropyOptions()")
    return Replace(source, losses[0], f"torch.nn.functional.linear_cross_entropy({', '.join(arguments)})")
