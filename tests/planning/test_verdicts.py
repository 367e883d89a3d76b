"""A verdict answers for how the whole job ended, and the commands that it suggests meet the same failure."""

import json
import shlex

import pytest
from support import as_dict, memprof, write

SMALL_CARD = "--dry-run", "--gpu-memory", "2GiB"
POOL = """
    import concurrent.futures, multiprocessing, sys, torch
    def work(size):
        return len(torch.empty(size, device="cuda"))
    if __name__ == "__main__":
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            small, large = pool.submit(work, 8), pool.submit(work, {size})
        {ending}
"""


@pytest.mark.parametrize("ending", ["sys.exit('no such data set')", "raise SystemExit(2)", "os._exit(1)"])
def test_an_exit_with_an_error_does_not_fit(folder, ending):
    memprof("--dry-run", write("job.py", f"import os, sys, torch\ntorch.ones(8, device='cuda')\n{ending}"), status=None)
    verdict = as_dict("job.py.memprof")["verdict"]
    assert (verdict["outcome"], verdict["doubt"]) == ("unknown", "ended_early")


@pytest.mark.parametrize(
    ("size", "ending", "outcome"),
    [
        (2**30, "large.result()", "does_not_fit"),
        (2**30, "large.exception()", "too_close"),
        (8, "sys.exit(1)", "unknown"),
    ],
)
def test_a_workers_verdict_follows_the_jobs_ending(folder, size, ending, outcome):
    report = memprof(*SMALL_CARD, write("job.py", POOL.format(size=size, ending=ending)), status=None).stderr
    (saved,) = folder.glob("*.memprof")
    assert as_dict(str(saved))["verdict"]["outcome"] == outcome
    assert ("memprof fit" in report) == (outcome == "does_not_fit")


def test_the_suggested_command_reaches_the_failing_rank_and_step(folder):
    script = """
        import os, torch
        weight = torch.ones(8, device="cuda", requires_grad=True)
        optimizer = torch.optim.SGD([weight])
        for step in range(100):
            rows = 2**27 if (step, os.environ["RANK"]) == (6, "2") else 1
            (weight * torch.ones(rows, 8, device="cuda")).sum().backward()
            optimizer.step()
    """
    report = memprof(*SMALL_CARD, "--world-size", "4", "--rank", "2", write("job.py", script), status=1).stderr
    assert "This is rank 2 of 4." in report
    (command,) = (line.partition(": memprof fit ")[2] for line in report.splitlines() if ": memprof fit " in line)
    assert json.loads(memprof("fit", "--format", "json", *shlex.split(command), status=1).stdout)["fits"] is False
