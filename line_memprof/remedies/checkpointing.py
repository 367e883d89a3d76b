"""Computes activations again in the backward pass, by a model's own switch or around the user's blocks.

Where it can, it also offers to checkpoint only some of the blocks.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from line_memprof.data.calls import Call
from line_memprof.data.findings import Activations
from line_memprof.editing.changes import CallThrough, Change, Import, Insert, Replace, SetKeyword
from line_memprof.editing.edits import Edit, EditKind, Proposal, Untried, in_strengths
from line_memprof.remedies._way import Evidence, Way, finding_of, own_switch, setting

if TYPE_CHECKING:
    from line_memprof.editing.editor import Editor


KIND = EditKind("checkpointing", group="checkpointing", phases=("forward", "backward"))
_MODULE = "torch.utils.checkpoint"
_TRAINER_OPTIONS = ("activation_checkpointing", "gradient_checkpointing")  # from transformers 5.23, and before
_TRANSFORMERS_SWITCHES = tuple(f"{option}_enable" for option in _TRAINER_OPTIONS)


def ways(evidence: Evidence) -> Iterator[Way]:
    models = [call for call in evidence.calls("model") if call.options["has_gradients"]]
    # transformers' switch does nothing while the model is in eval mode.
    models = [call for call in models if not (call.options["is_checkpointed"] and call.options["training"])]
    training = [call for call in models if call.options["training"]]
    trainers, own_blocks = evidence.calls("training_arguments"), evidence.calls("repeated_block", "sequence")
    # Where a library's lines are not profiled, its activations count as those of the user's line.
    in_library = finding_of(Activations, in_library=True) if own_blocks else finding_of(Activations)
    for switch in dict.fromkeys(call.options["switch"] for call in models):
        own = [call for call in training if call.options["switch"] == switch]
        if factories := evidence.calls("llama_factory_model"):
            propose = setting(_kind_for(own), factories, disable_gradient_checkpointing=False)
            yield Way(f"Set disable_gradient_checkpointing: false, for {_cost(own)}.", in_library, propose)
        elif switch in _TRANSFORMERS_SWITCHES and trainers:
            option = next((name for name in _TRAINER_OPTIONS if trainers[0].options.get(name) is not None), None)
            option = option or _TRAINER_OPTIONS[-1]
            propose = functools.partial(_in_trainer, trainers, option, own)
            yield Way(f"Set {option}=True, for {_cost(own)}.", in_library, propose, _TRAINER_OPTIONS)
        elif any(call.options["is_librarys"] for call in models if call.options["switch"] == switch):
            and_train = " and model.train()" if switch in _TRANSFORMERS_SWITCHES else ""
            words = f"Call model.{switch}(){and_train} first, for {_cost(own)}."
            made_at = next((call.stack[0] for call in models if call.options["switch"] == switch and call.stack), None)
            yield Way(words, in_library, functools.partial(_switched_on, own), site=made_at)
        else:  # the user's own method, of which only a trial can tell what it does
            yield Way(propose=functools.partial(_switched_on, own))
    words = f"Call each block through {_MODULE}.checkpoint(block, x, use_reentrant=False), for {_cost(own_blocks)}."
    words += " Or lower the batch size, and add up the gradients of several batches."
    yield Way(words, finding_of(Activations), functools.partial(_around_blocks, evidence))


def _kind_for(calls: list[Call]) -> EditKind:
    """A checkpointed module runs twice, and so changes its state twice."""
    stateful = sorted({kind for call in calls for kind in call.options["changes_state"]})
    return KIND.with_effect(f"the state of {' and '.join(stateful)} moves twice a step") if stateful else KIND


def _cost(calls: list[Call]) -> str:
    return "; ".join(filter(None, ("about a third more compute", _kind_for(calls).effect)))


def _strides(models: list[Call]) -> list[tuple[float, int]]:
    """transformers' `every_n_layers`, from the largest, each with the share of the layers that it checkpoints."""
    layers = max((call.options.get("layers_to_choose_from", 0) for call in models), default=0)
    return list({math.ceil(layers / stride) / layers: stride for stride in range(layers, 0, -1)}.items()) or [(1, 1)]


def _in_trainer(trainers: list[Call], option: str, models: list[Call], editor: Editor) -> Iterator[Proposal]:
    def form(stride: int) -> Proposal:
        details = {**(trainers[0].options[f"{option}_kwargs"] or {}), "every_n_layers": stride}
        options = {option: True} | ({f"{option}_kwargs": details} if stride > 1 else {})
        return editor.set_options(_kind_for(models), (trainers, options))

    yield in_strengths([(strength, form(stride)) for strength, stride in _strides(models)])


def _switched_on(models: list[Call], editor: Editor) -> Iterator[Proposal]:
    if not models:
        return
    kind, switch = _kind_for(models), models[0].options["switch"]
    assignments = list(filter(None, map(editor.assignment, models)))

    def form(stride: int) -> Edit:
        call = f"{switch}({f'every_n_layers={stride}' * (stride > 1)})"
        return Edit(kind, tuple(Insert(source, statement, f"{name}.{call}") for source, statement, name in assignments))

    if switches := own_switch(kind, editor, switch, *_TRANSFORMERS_SWITCHES):
        yield from switches
    elif assignments:
        yield in_strengths([(strength, form(stride)) for strength, stride in _strides(models)])
    else:
        yield Untried(KIND, f"model.{switch}()", "no variable of yours is given the model as it is made")


def _around_blocks(evidence: Evidence, editor: Editor) -> Iterator[Proposal]:
    """The outermost repeated ones. The sites inside them run many instances too, and are covered already."""
    if not evidence.calls("step", "backward"):
        return
    repeated, sequences = evidence.calls("repeated_block"), evidence.calls("sequence")
    if switches := own_switch(_kind_for(repeated + sequences), editor, "checkpoint", "checkpoint_sequential"):
        yield from switches
        return
    repeating_sites = {call.stack[0] for call in repeated}
    for calls in repeated, [call for call in sequences if call.stack[0] not in repeating_sites]:
        sites = repeating_sites | {call.stack[0] for call in calls}
        outermost = [call for call in calls if sites.isdisjoint(call.stack[1:])]
        one_for_each_site = list({call.stack[0]: call for call in sorted(outermost, key=_count_of)}.values())
        if changes := tuple(change for call in one_for_each_site for change in _checkpointed(call, editor)):
            kind, only = _kind_for(outermost), one_for_each_site[0]
            counts = range(1, _count_of(only)) if len(one_for_each_site) == 1 else ()
            partly = [(count / _count_of(only), tuple(_first_checkpointed(only, count, editor))) for count in counts]
            yield in_strengths([(share, Edit(kind, own)) for share, own in [*partly, (1, changes)] if own])


def _count_of(call: Call) -> int:
    return int(call.options.get("length") or call.options["count"])


def _checkpointed(call: Call, editor: Editor) -> Iterator[Change]:
    for source, node in editor.written([call]):
        if length := call.options.get("length"):  # single layers are worth it only in runs of several
            pieces = max(round(math.sqrt(length)), 2) if call.options["is_flat"] else length
            yield CallThrough(source, node, f"{_MODULE}.checkpoint_sequential", (str(pieces),))
        else:
            yield CallThrough(source, node, f"{_MODULE}.checkpoint")
        yield SetKeyword(source, node, "use_reentrant", "False")
        yield Import(source, _MODULE)


def _first_checkpointed(call: Call, count: int, editor: Editor) -> Iterator[Change]:
    """The first blocks are the ones to choose, since the backward pass has freed the rest before it redoes them."""
    for source, node in editor.written([call]):
        block, given = source.code(node.func), "".join(map(source.code, node.args)).strip(", \n")
        if call.what == "sequence" and not call.options["is_flat"] and count + 1 < _count_of(call):
            # It leaves the last of its pieces alone.
            first = f"{_MODULE}.checkpoint_sequential({block}[:{count + 1}], {count + 1}, {given}, use_reentrant=False)"
            yield from (Replace(source, node, f"{block}[{count + 1}:]({first})"), Import(source, _MODULE))
        elif call.what == "repeated_block" and (test := editor.patterns.is_among_first(source, node, count)):
            code = f"{_MODULE}.checkpoint({block}, {given}, use_reentrant=False) if {test} else {source.code(node)}"
            code = code if source.is_assigned(node) else f"({code})"
            yield from (Replace(source, node, code), Import(source, _MODULE))
