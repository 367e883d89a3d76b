"""The recorder in real Ray workers, on loopback."""

import pytest
from support import memprof, python, write

JOB = """
    import os, ray
    variables = {"LINE_MEMPROF_RECORD": os.path.abspath("records")}
    local = dict(include_dashboard=False, _node_ip_address="127.0.0.1")
    ray.init(num_cpus=2, num_gpus=1, runtime_env={"env_vars": variables}, **local)

    @ray.remote(num_gpus=0.5)
    class Trainer:
        def hold(self, size):
            import torch
            self.kept = torch.empty(size, dtype=torch.uint8, device="cuda")

    @ray.remote(num_gpus=0.5)
    class Rollout:
        def grow(self):
            import torch
            self.cache = torch.empty(2**30, dtype=torch.uint8, device="cuda")
            torch.empty(2**50, device="cuda")

    trainer, rollout = Trainer.remote(), Rollout.remote()
    ray.get(trainer.hold.remote(2**31))
    try:
        ray.get(rollout.grow.remote())
    except ray.exceptions.RayTaskError:
        ray.kill(rollout)
    ray.shutdown()
"""


def test_actors_are_recorded_and_the_one_that_failed_is_named(folder):
    pytest.importorskip("ray")
    python(write("job.py", JOB), env={"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"})
    assert sorted(path.name.split(".")[1] for path in folder.glob("records/*.memprof")) == ["Rollout", "Trainer"]
    shown = memprof("view", "records").stdout
    (heading,) = [line for line in shown.splitlines() if "to run out of memory" in line]
    assert ".Rollout." in heading and "Each card's users" in shown
