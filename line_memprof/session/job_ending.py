"""Gives a job's ending to its workers' profiles. A worker cannot know what became of an error that it passed on."""

from __future__ import annotations

import os

from line_memprof.analysis.verdict import after_early_ending
from line_memprof.api.results import Profile


def pass_on(ending: str, workers: dict[str, Profile]) -> list[str]:
    """`ending` is that of the process which started them. Gives the paths of the profiles that it changed."""
    if ending == "out_of_memory" and (path := _failed_last(workers)):
        document = workers[path].document
        document["ooms"][-1]["fatal"], document["run"]["ending"] = True, ending
        if verdict := document.get("verdict"):
            document["verdict"] = after_early_ending(verdict, ending) or verdict
        return [path]
    if ending == "out_of_memory":  # elsewhere, so these workers may not have finished
        ending = "exception"
    changed = []
    for path, worker in workers.items():
        verdict = worker.document.get("verdict")
        if verdict and verdict["outcome"] in ("fits", "too_close") and (early := after_early_ending(verdict, ending)):
            worker.document["verdict"] = early
            changed.append(path)
    return changed


def _failed_last(workers: dict[str, Profile]) -> str | None:
    """Of those that caught an out-of-memory error. None if one of them died of its own."""
    errors = {path: worker.document["ooms"] for path, worker in workers.items() if worker.document["ooms"]}
    if any(error["fatal"] for own in errors.values() for error in own):
        return None
    return max(errors, key=os.path.getmtime, default=None)
