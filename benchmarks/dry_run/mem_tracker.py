"""`python mem_tracker.py NAME` estimates a job's peak with torch's MemTracker on fake tensors, as its docs advise."""

import json
import sys

import jobs
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker


def estimate(name: str) -> int:
    with FakeTensorMode(allow_non_fake_inputs=True):
        work = jobs.JOBS[name]()
        tracker = MemTracker()
        tracker.track_external(*(part for part in (work.model, work.optimizer) if part is not None))
        with tracker:
            for _ in range(jobs.STEPS):
                work.step()
                tracker.reset_mod_stats()
    return int(tracker.get_tracker_snapshot("peak")[torch.device("cuda:0")]["Total"])


if __name__ == "__main__":
    try:
        print(json.dumps({"allocated": estimate(sys.argv[1])}))
    except Exception as error:
        print(json.dumps({"error": type(error).__name__}))
