"""Replaces transformers' eager attention by a fused kernel, which stores no scores."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import libcst as cst

from line_memprof.planning.advice.edit import Edit, Evidence, Kind, Proposal, Untried
from line_memprof.planning.advice.rewriting import (
    Replace,
)
from line_memprof.planning.advice.source import Source

KIND = Kind("sdpa", "none; usually faster")
_OTHER_DROPOUT = dataclasses.replace(KIND, cost="attention's dropout draws other random numbers", is_exact=False)


def propose(evidence: Evidence) -> Iterator[Proposal]:
    models = [one for one in evidence.events("model") if one.facts["may_use_sdpa"]]
    kind = _OTHER_DROPOUT if any(one.facts["drops_attention"] for one in models) else KIND
    sources = dict.fromkeys(filter(None, (evidence.source(site.file) for one in models for site in one.stack)))
    changes = [
        Replace(source, value, lambda _: cst.SimpleString('"sdpa"'))
        for source in sources
        for node in source.nodes()
        if (value := _chosen_attention(source, node))
    ]
    if changes:
        yield Edit(kind, tuple(changes))
    elif models:
        yield Untried(kind, 'attn_implementation="sdpa"', "eager attention is chosen in a config file or by a library")


def _chosen_attention(source: Source, node: cst.CSTNode) -> cst.BaseExpression | None:
    """The value, where the node sets transformers' option: as an argument, a dictionary's entry or an attribute."""
    if isinstance(node, cst.Arg) and node.keyword:
        name = node.keyword.value
    elif isinstance(node, cst.DictElement):
        name = source.code(node.key).strip("\"'")
    elif isinstance(node, cst.Assign) and isinstance(target := node.targets[0].target, cst.Attribute):
        name = target.attr.value
    else:
        return None
    return node.value if name.lstrip("_") == "attn_implementation" else None
