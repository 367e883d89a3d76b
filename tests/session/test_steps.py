"""--steps ends a program that would run for days, and lets it do nothing more."""

from support import as_dict, memprof, write

JOB = """
    import atexit, torch
    first, second = (torch.nn.Linear(4, 4, device="cuda") for _ in range(2))
    optimizers = [torch.optim.SGD(one.parameters(), lr=0.1) for one in (first, second)]
    log = open("log.txt", "w")
    atexit.register(print, "saved at exit")
    try:
        for batch in torch.utils.data.DataLoader(torch.ones(10**4, 4), num_workers=1, multiprocessing_context="fork"):
            second(first(batch.cuda())).sum().backward()
            for optimizer in optimizers:
                print("step", file=log)
                optimizer.step()
    finally:
        print("saved over the real checkpoint")
    print("evaluated")
"""


def test_each_optimizer_takes_its_steps_and_nothing_is_saved_afterwards(folder):
    result = memprof("--steps", "3", write("job.py", JOB))
    assert result.stdout == "" and (folder / "log.txt").read_text() == "step\n" * 6
    profile = as_dict("job.py.memprof")
    assert profile["run"]["ending"] == "steps"
    assert "Stopped after 3 optimizer steps, at job.py:11. Not reached: later steps, and job.py:13-14." in result.stderr
