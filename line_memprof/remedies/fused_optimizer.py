"""Steps the weights in one kernel, or else one at a time. Neither needs a scratch copy of them all."""

from __future__ import annotations

from collections.abc import Iterator

from line_memprof.data.calls import Call
from line_memprof.data.findings import OptimizerScratch
from line_memprof.editing.edits import EditKind
from line_memprof.remedies._way import Evidence, Way, finding_of, setting

KIND = EditKind("fused_optimizer", group="optimizer", phases=("optimizer",))
_ONE_AT_A_TIME = EditKind("no_foreach", group="optimizer", phases=("optimizer",))
_STEPS_ONE_AT_A_TIME = "torch.optim.Adafactor"  # unless it is asked not to


def ways(evidence: Evidence) -> Iterator[Way]:
    # A step shows the options of an optimizer that was made before the profiler came on.
    made, cures = evidence.calls("optimizer"), finding_of(OptimizerScratch)
    seen = made or evidence.calls("step")
    trainers = [call for call in evidence.calls("training_arguments") if call.options["optim"] == "adamw_torch"]
    if any(map(_could_fuse, seen)):
        unfused = list(filter(_could_fuse, made))
        if trainers and not any(call.is_direct for call in unfused):
            yield Way('Set optim="adamw_torch_fused".', cures, setting(KIND, trainers, optim="adamw_torch_fused"))
        else:
            excluded = {"foreach": False} if any(call.options.get("foreach") for call in unfused) else {}
            yield Way("Pass fused=True to the optimizer.", cures, setting(KIND, unfused, fused=True, **excluded))
    if any(map(_steps_all_at_once, seen)):
        propose = setting(_ONE_AT_A_TIME, list(filter(_steps_all_at_once, made)), foreach=False)
        yield Way("Pass foreach=False to the optimizer, which has no fused form.", cures, propose)


def _could_fuse(call: Call) -> bool:
    return "fused" in call.options and not call.options["fused"]


def _steps_all_at_once(call: Call) -> bool:
    if "fused" in call.options or "foreach" not in call.options:
        return False
    is_default = call.options["foreach"] is None
    return call.options["class"] != _STEPS_ONE_AT_A_TIME if is_default else bool(call.options["foreach"])
