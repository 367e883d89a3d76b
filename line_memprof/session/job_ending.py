"""Gives a job's ending to its workers' profiles. A worker cannot know what became of an error that it passed on."""

from __future__ import annotations

import os

from line_memprof.analysis.verdict import after_early_ending
from line_memprof.api.results import Profile
from line_memprof.data.file import save


def pass_on(parent: Profile, workers: dict[str, Profile]) -> None:
    """`workers` is by path. Those that change are saved again."""
    ending = parent.document["run"]["ending"]
    caught = [path for path, worker in workers.items() if worker.document["ooms"]]
    # If some process died of an error of its own, a worker that caught one is not to blame.
    if ending == "out_of_memory" and caught and not any(map(_has_fatal_error, [parent, *workers.values()])):
        path = max(caught, key=os.path.getmtime)
        document = workers[path].document
        document["ooms"][-1]["fatal"], document["run"]["ending"] = True, ending
        if verdict := document.get("verdict"):
            document["verdict"] = after_early_ending(verdict, ending) or verdict
        save(workers[path], path)
        return
    if ending == "out_of_memory":  # elsewhere, so these workers may not have finished
        ending = "exception"
    for path, worker in workers.items():
        verdict = worker.document.get("verdict")
        if verdict and verdict["outcome"] in ("fits", "too_close") and (early := after_early_ending(verdict, ending)):
            worker.document["verdict"] = early
            save(worker, path)


def _has_fatal_error(profile: Profile) -> bool:
    return any(error["fatal"] for error in profile.document["ooms"])
