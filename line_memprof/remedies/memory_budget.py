"""Has torch.compile keep only a share of the activations, and choose which of them to compute again."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.calls import Call
from line_memprof.editing.changes import Import, Insert
from line_memprof.editing.edits import Edit, EditKind, Proposal, Untried, in_strengths
from line_memprof.remedies._way import Evidence, Way

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


KIND = EditKind("activation_memory_budget", group="checkpointing", phases=("forward", "backward"))
_MODULE = "torch._functorch.config"
_BUDGETS = (0.8, 0.6, 0.4, 0.2)  # with less, nearly all is recomputed at once, and the peak returns


def ways(evidence: Evidence) -> Iterator[Way]:
    # Libraries wrap functions in it as they load, and may never call them.
    has_run = any(line["compiled"] for line in evidence.document["lines"])
    compiles = sorted(
        (call for call in evidence.calls("compile") if call.is_direct or has_run), key=lambda call: not call.is_direct
    )
    if compiles and evidence.calls("step", "backward"):
        yield Way(propose=functools.partial(_propose, compiles))


def _propose(compiles: list[Call], editor: Editor) -> Iterator[Proposal]:
    found = next(filter(None, (editor.statement(site) for call in compiles for site in call.stack)), None)
    if found is None:
        yield Untried(KIND, f"{_MODULE}.{KIND.name}", "no source of yours leads to torch.compile")
        return
    source, statement = found

    def form(budget: float) -> Edit:
        before = Insert(source, source.outermost_statement(statement), f"{_MODULE}.{KIND.name} = {budget}", False)
        return Edit(KIND, (before, Import(source, _MODULE)))

    yield in_strengths([((1 - budget) / (1 - _BUDGETS[-1]), form(budget)) for budget in _BUDGETS])
