"""`memprof advise` as a whole: its plan, and what it says when something fails. tests/remedies proves each edit."""

import json
import subprocess

from support import as_dict, memprof, write

from line_memprof.dry_run import cards
from line_memprof.planning import trial


def outcome_of(script, card=cards.H100):
    return trial.run(trial.Job((write("job.py", script),), card, 2), is_limited=True)


def test_a_trials_outcome_does_not_depend_on_what_it_prints(folder):
    script = """
        import subprocess, sys
        print("cuda:0 has no room for it. Address already in use. KeyError: not this one")
        subprocess.run([sys.executable, "-c", "raise LookupError('the first')"], check=True, capture_output=True)
    """
    outcome = outcome_of(script)
    assert (outcome.ran_out, outcome.mishaps.found_address_in_use) == (False, False)
    assert (outcome.mishaps.error_type, outcome.error) == ("LookupError", "LookupError: the first")


def test_a_trial_notes_a_port_in_use_and_a_library_with_no_room(folder):
    script = """
        import contextlib, os, socket, torch
        os.close(2)
        with socket.create_server(("127.0.0.1", 0)) as server, contextlib.suppress(OSError):
            socket.create_server(server.getsockname())
        small = torch.ones(8, 8, device="cuda")
        rest = torch.empty(torch.cuda.mem_get_info()[0] - 2**25, dtype=torch.uint8, device="cuda")
        small @ small
    """
    outcome = outcome_of(script, cards.CARDS["T4"])
    assert outcome.ran_out and outcome.mishaps.lacked_room and outcome.mishaps.found_address_in_use


def test_an_edit_that_breaks_the_job_is_reported(folder):
    script = """
        import torch
        weight = torch.zeros(8, device="cuda", requires_grad=True)
        large = torch.empty(2**24, device="cuda")
        print(torch.empty(2**25, device="cuda").shape, globals()["large"].shape)
        settings = {"fused": None}
        torch.optim.SGD([weight], **settings)
    """
    advice = json.loads(memprof("advise", "--format", "json", write("job.py", script)).stdout)
    reasons = {untried["name"]: untried["reason"] for untried in advice["not_tried"]}
    assert "KeyError: 'large'" in reasons["del"] and "dictionary" in reasons["fused_optimizer"]
    assert advice["changes"] == []


def test_the_plan_is_run_together_and_its_patch_gives_the_promised_peak(folder):
    script = """
        import torch
        def megabytes(count):
            return torch.empty(count * 2**20, dtype=torch.uint8, device="cuda")
        first = megabytes(600)
        second = megabytes(600)
        print(first.shape, second.shape)
        third = megabytes(1300)
    """
    write("job.py", script)
    before = (folder / "job.py").read_text()
    advice = json.loads(
        memprof("advise", "--gpu-memory", "2GiB", "--format", "json", "--patch", "plan", "job.py").stdout
    )
    assert sorted(path.name for path in folder.iterdir()) == ["job.py", "plan"]
    assert (folder / "job.py").read_text() == before and advice["baseline"]["fits"] is False
    assert [(one["name"], one["peak"] // 2**20) for one in advice["changes"]] == [("del", 1900), ("del_2", 1900)]
    assert (advice["plan"]["names"], advice["plan"]["fits"]) == (["del", "del_2"], True)
    subprocess.run(["git", "apply", "plan"], check=True)
    memprof("--dry-run", "--gpu-memory", "2GiB", "job.py")
    assert as_dict("job.py.memprof")["devices"]["cuda:0"]["peak"] == advice["plan"]["peak"] == 1300 * 2**20
