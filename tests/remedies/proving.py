"""Runs a script, applies a remedy's patch to it as a user would, and runs the result, all in this process."""

import gc
import runpy
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from support import write
from torch.utils.checkpoint import checkpoint

from line_memprof import LineProfiler
from line_memprof.editing import source
from line_memprof.editing.edits import Edit
from line_memprof.editing.patch import Patched
from line_memprof.planning.advice.advising import proposals_for
from line_memprof.tracing.watchlist import Region

# The names in a script say nothing, so those in the tests' are meaningless.
START = """
        import torch
        from torch import nn
        torch.manual_seed(0)
        def rows(count, width=256):
            return torch.ones(count, width, device="cuda")
        def stack(depth, width=256):
            layers = [nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width)) for _ in range(depth)]
            return nn.Sequential(*layers).cuda()
"""


def proposals(profile, name):
    source.load.cache_clear()
    configs = [str(path) for path in Path().glob("*.yaml")]
    return [found for found in proposals_for(profile, "job.py", ["job.py"], configs).all if found.kind.name == name]


@dataclass
class Run:
    profile: object
    result: object  # the script's variable of that name

    @property
    def peak(self):
        device = self.profile.document["devices"]["cuda:0"]
        return device["peak"] - device["start"]

    def proposals(self, name):
        return proposals(self.profile, name)

    def remedies(self, kind):
        return [finding["remedy"] for finding in self.profile.document["findings"] if finding["kind"] == kind]


def run(script=None, *, explain=False):
    """With no script, it is job.py as it stands."""
    if script:
        write("job.py", START + script)
    gc.collect()
    # cuBLAS's workspaces are taken once for each thread, and would hide the savings of so small a job.
    weight = torch.ones(8, 8, device="cuda", requires_grad=True)
    checkpoint(torch.nn.functional.linear, weight, weight, weight[0], use_reentrant=True).sum().backward()
    profiler = LineProfiler(explain=explain)
    profiler.course.is_whole_program = True
    profiler.watchlist.add_region(Region(path=str(Path("job.py").resolve())))
    profiler.enable()
    try:
        result = runpy.run_path(str(Path("job.py").resolve()), run_name="__main__").get("result")
    finally:
        profiler.disable()
    profile = profiler.get_stats()
    assert [warning for warning in profile.warnings if "profiler met" in warning] == []
    return Run(profile, result)


def apply(edit):
    assert isinstance(edit, Edit), edit
    subprocess.run(["git", "apply"], input=Patched(edit.changes).diff(hides_secrets=True), check=True)


def prove(script, name, *, saves, which=0, form=None, explain=False):
    """The edit has to lower the peak by that share or more. Gives its kind, and both runs."""
    before = run(script, explain=explain)
    edit = before.proposals(name)[which]
    apply(edit if form is None else edit.forms[form])
    after = run()
    assert after.peak <= (1 - saves) * before.peak, (before.peak, after.peak, Path("job.py").read_text())
    if before.result is not None and not edit.kind.effect:
        assert after.result == pytest.approx(before.result, rel=1e-5)
    return edit.kind, before, after
