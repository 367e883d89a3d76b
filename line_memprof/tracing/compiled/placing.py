"""What we want to know of a generated graph: for each of its lines, the user's stack that it came from."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from line_memprof import internals
from line_memprof.tracing.compiled import frames
from line_memprof.tracing.compiled.dynamo import Trace
from line_memprof.tracing.compiled.frames import Frame, Stack


@dataclass
class GraphSource:
    """What a forward graph was compiled from. Its backward graph shares this."""

    code: CodeType  # the user's function
    trace: Trace | None
    edits: dict[Frame, set[Frame]] = field(default_factory=lambda: defaultdict(set))  # of cached lines' text


@dataclass
class Placement:
    stacks: dict[int, Stack] = field(default_factory=dict)  # by a line of the generated code
    traced: set[Frame] = field(default_factory=set)  # every line that went into the graph
    fusions: set[frozenset[Stack]] = field(default_factory=set)  # those that share a kernel
    buffers: dict[int, tuple[str, str]] = field(default_factory=dict)  # as `watch_buffers` takes them
    fuses: bool = False
    is_stale: bool = False  # some cached lines were not found in the source
    is_opaque: bool = False  # its work is not done by its own lines


def place_fx(code: CodeType, module: Any) -> Placement:
    """The backends other than Inductor run a graph as a Python function with a line for each node."""
    nodes = list(module.graph.nodes)
    stacks = {
        code.co_firstlineno + offset: frames.parse(nodes[index].stack_trace)
        for offset, index in getattr(module, internals.GRAPHS_LINE_MAP).items()
        if index is not None and nodes[index].op.startswith("call_")
    }
    # DDP splits a graph, and runs one that only calls the parts.
    is_opaque = not any(stacks.values()) and any(node.op == "call_module" for node in nodes)
    return Placement(stacks, {frame for stack in stacks.values() for frame in stack}, is_opaque=is_opaque)
