"""A second run with other stand-in values shows whether memory depends on those that a dry run does not compute."""

import pytest
from support import as_dict, line, memprof, write

from line_memprof.dry_run import cards
from line_memprof.planning import trial

START = """
    import json, math, numpy, torch
    rows = torch.randn(200_000, 64, device="cuda")
    scores = rows.sum(1)
    loss, guesses = scores.mean(), rows.argmax(1)
    def take(count):
        torch.empty(int(count), 2**12, device="cuda")
"""
DEPENDENT = """
    take(len(numpy.where(scores.cpu().numpy() > 0)[0]))  # numpy
    take(len((scores.cpu() > 0).nonzero()))  # cpu
    take(len(scores[scores > 0]))  # mask
    count = (scores > 0).sum().item()
    take(len(torch.randint(9, (count,))))  # randint
    take(len(torch.linspace(0, 1, count).tile(2)))  # linspace
    take(json.loads(json.dumps(math.sqrt(loss.item()) * 1e5)))  # text
    take(10**5 if loss > 0.1 else 0)  # branch
    take(10**5 * max(guesses.tolist()))  # list

    source, graph = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = source + 0
    source.fill_(9)
    graph.replay()
    take(10**5 * result.sum().item())  # replay

    import triton, triton.language
    @triton.jit
    def kernel(pointer):
        triton.language.store(pointer, 9)
    written = torch.zeros(1, device="cuda", dtype=torch.int32)
    kernel[(1,)](written)
    take(10**5 * written.item())  # kernel
"""
HARMLESS = """
    best = math.inf
    print(loss.item(), guesses[:9].tolist(), (guesses == 1).sum().item() / len(guesses))
    print(scores[:99][scores[:99] > 0].mean())
    if loss.item() < best:
        torch.save(scores, "best.pt")
    torch.nn.init.trunc_normal_(rows, std=0.02)
    while (rows @ rows[0]).abs().max().item() > 1e-3:
        pass
    while (rows[:9999] @ rows[0]).cpu().numpy().any():
        pass
    if (guesses < 0).any():
        raise ValueError("a check that the other stand-ins fail")
"""


def test_a_size_is_found_however_its_value_travels(folder):
    job = trial.Job((write("job.py", START + DEPENDENT),), cards.H100, None)
    first, second = trial.run(job, is_limited=False), trial.run(job.with_other_values(), is_limited=False)
    assert first.is_complete and second.is_complete, first.log + second.log
    read = {place["lineno"] for place in first.digest.reads}
    for tag in "numpy", "cpu", "mask", "randint", "linspace", "text", "branch", "list", "replay", "kernel":
        before, after = (line(run.profile, tag)["memory"].get("cuda:0", {"peak": 0})["peak"] for run in (first, second))
        assert before < 10**7 and after > 10**9, tag
        assert tag in ("randint", "linspace") or line(first.profile, tag)["lineno"] in read, tag


@pytest.mark.parametrize(
    ("script", "outcome", "warning"),
    [
        (HARMLESS, "fits", None),
        (
            "    if loss.item() == 0: raise SystemExit\n    take(10**5)",
            "unknown",
            "used at job.py:7. With other stand-ins",
        ),
        ("    assert loss > 0", "unknown", "failed after reading values that a dry run does not compute, at job.py:7"),
    ],
    ids=["harmless", "early exit", "check"],
)
def test_a_dry_runs_verdict_follows_the_second_run(folder, script, outcome, warning):
    # The second run has to begin from the real files, and not from those that the first one wrote.
    memprof("--dry-run", write("job.py", START + script + "\n    open('new.txt', 'x')"), status=None)
    profile = as_dict("job.py.memprof")
    assert profile["verdict"]["outcome"] == outcome
    assert [warning in text for text in profile["warnings"]] == [True] * bool(warning)
