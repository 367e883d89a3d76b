"""Whether edits leave a job's results alone, judged by how their trial differs from that of the job as it is."""

from __future__ import annotations

from collections.abc import Collection

from line_memprof import origins
from line_memprof.data.places import short_place
from line_memprof.data.schema import Line, Work
from line_memprof.editing.edits import Edit
from line_memprof.planning.outcome import Outcome

_SAME_WORK = 0.98
_NOTABLE_BYTES = 2**20


def why_unusable(edits: Collection[Edit], baseline: Outcome, edited: Outcome) -> str | None:
    """Such edits are not offered at all. It follows `since`."""
    if not edited.is_measured or edited.late_error != baseline.late_error:
        return f"the job failed with that edit: {(edited.error or edited.late_error or 'out of memory').rstrip('.')}"
    calls, kinds = edited.calls, [edit.kind for edit in edits]
    if not all(edit.took_effect(calls) for edit in edits):
        return "it had no effect in any of the places where it was set"
    if _trained(edited) != _trained(baseline) and not any(kind.reshapes_weights for kind in kinds):
        return "other weights would get gradients"
    if any(kind.drops_values for kind in kinds) and (line := _line_left_idle(baseline, edited)):
        return f"{short_place(line)} would no longer compute what it does"
    is_about_inference = bool(kinds) and all(kind.phases == ("inference",) for kind in kinds)
    if is_about_inference and _does_less(baseline.work, edited.work):
        return "it would change the training steps too"
    return None


def effects(edits: Collection[Edit], baseline: Outcome, edited: Outcome) -> list[str]:
    """Results are unchanged only if there are none."""
    kinds = [edit.kind for edit in edits]
    found = [kind.effect for kind in kinds if kind.effect]
    unreached = [place for place in edited.not_reached if origins.is_users(place["file"])]
    if unreached and any(kind.drops_values for kind in kinds):
        found.append(f"what follows {short_place(unreached[0])} was not run, and may use what the edit drops")
    before, after = baseline.work, edited.work
    if found or before is None or after is None:
        return found
    is_same_course = baseline.skipped_passes == edited.skipped_passes
    if (before["step"] or is_same_course) and before["random_numbers"] != after["random_numbers"]:
        found.append("it draws other random numbers, as for dropout")
    reads_less = before["whole"]["to_host"] - after["whole"]["to_host"] > _NOTABLE_BYTES
    if is_same_course and reads_less and any(kind.drops_values and not kind.keeps_operators for kind in kinds):
        found.append("the job then saves or reads less of what it computes")
    if kinds and all(kind.keeps_operators for kind in kinds):
        if others := sorted(set(after["operators"]) - set(before["operators"])):
            found.append(f"torch then takes another path, through {max(others, key=len)}")
        elif _does_less(before, after):
            found.append("a step then computes less than it did")
    return found


def _does_less(before: Work | None, after: Work | None) -> bool:
    old, new = before and before["step"], after and after["step"]
    return bool(old and new and new["operations"] < _SAME_WORK * old["operations"])


def _trained(outcome: Outcome) -> dict[int, int]:
    """For each optimizer, known by its number of weights: the most of them that had a gradient at a step."""
    steps = [call.options for call in outcome.calls if call.what == "step"]
    return dict(sorted((step["weights"], step["with_gradients"]) for step in steps))


def _line_left_idle(baseline: Outcome, edited: Outcome) -> Line | None:
    """One of the user's that made tensors, and that makes none with the edits, though they have left it as it was."""
    document = edited.profile.document
    sources = {(function["file"], text.strip()) for function in document["functions"] for text in function["source"]}
    still_working = _working_lines(edited)
    idle = (line for key, line in _working_lines(baseline).items() if key not in still_working and key[1:] in sources)
    return next(idle, None)


def _working_lines(outcome: Outcome) -> dict[tuple[str, str, str], Line]:
    """By their text, since an edit moves lines."""
    lines = (line for line in outcome.profile.document["lines"] if origins.is_users(line["file"]))
    return {
        (line["function"], line["file"], line["source"].strip()): line
        for line in lines
        if any(memory["allocated"] for memory in line["memory"].values())
    }
