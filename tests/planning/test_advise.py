"""`memprof advise` as a whole: its plan, and what it says when something fails. tests/remedies proves each edit."""

import json
import os
import signal
import socket
import subprocess
import sys
import venv

import pytest
from support import as_dict, memprof, refusal, write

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
        large = torch.empty(2**24, device="cuda")
        print(torch.empty(2**25, device="cuda").shape, globals()["large"].shape)
    """
    advice = json.loads(memprof("advise", "--format", "json", write("job.py", script)).stdout)
    reasons = {untried["name"]: untried["reason"] for untried in advice["not_tried"]}
    assert "KeyError: 'large'" in reasons["del"]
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


def advice_on(*arguments, **options):
    return json.loads(memprof("advise", "--format", "json", *arguments, **options).stdout)


BLOCKS = """
    import sys, tomlkit, torch
    from torch import nn
    from torch.utils.checkpoint import checkpoint
    settings = tomlkit.parse(open("run.toml").read()).unwrap()
    for word in sys.argv[1:]:
        settings[word.partition("=")[0]] = word.endswith("=true")
    with torch.device("cuda"):
        blocks = nn.ModuleList(nn.Sequential(nn.Linear(64, 1024), nn.GELU(), nn.Linear(1024, 64)) for _ in range(16))
    optimizer = torch.optim.SGD(blocks.parameters(), 0.1, fused=True)
    for _ in range(4):
        x = torch.ones(settings["data"]["rows"], 64, device="cuda")
        for block in blocks:
            x = %s
        x.sum().backward()
        optimizer.step()
        optimizer.zero_grad()
"""


def test_only_as_many_blocks_are_checkpointed_as_the_card_needs(folder):
    write("run.toml", "[data]\nrows = 32768\n")
    advice = advice_on("--gpu-memory", "4GB", write("job.py", BLOCKS % "block(x)"))
    plan = advice["plan"]
    assert (plan["names"], plan["fits"], plan["exact"], plan["command"]) == (["checkpointing"], True, True, ["job.py"])
    # Of a block's six matrix products, one runs again: the last one's result is not needed.
    count = int(plan["patch"].partition("blocks[:")[2].partition("]")[0])
    assert 4 <= count <= 8 and plan["extra_compute"] == pytest.approx(count / 16 / 6, rel=0.1)
    assert "bf16_autocast" in advice["left_out"]


def test_the_jobs_own_switch_is_set_where_it_takes_effect(folder):
    write("run.toml", "again = false\n[data]\nrows = 32768\n")
    write("job.py", BLOCKS % 'checkpoint(block, x, use_reentrant=False) if settings["again"] else block(x)')
    plan = advice_on("--gpu-memory", "4GB", "job.py", "again=false")["plan"]
    assert (plan["command"], plan["patch"], plan["fits"]) == (["job.py", "again=true"], "", True)
    answer = memprof("fit", "--format=json", "--gpu-memory=4GB", "--range=8192:8193", "--vary=data.rows", "job.py")
    assert json.loads(answer.stdout)["answer"] == 8193


def test_an_option_that_the_job_overrides_is_set_in_the_next_place(folder):
    script = """
        import json, sys, torch
        options = json.load(open("run.json")) | json.load(open("defaults.json")) | json.load(open("run.json"))
        weights = [torch.zeros(2**24, device="cuda", requires_grad=True) for _ in range(4)]
        sum(weight.sum() for weight in weights).backward()
        torch.optim.Adam(weights, **options).step()
    """
    write("run.json", '{"fused": false}\n'), write("defaults.json", '{"fused": false}\n')
    (change,) = [one for one in advice_on(write("job.py", script))["changes"] if one["name"] == "fused_optimizer"]
    assert "run.json" in change["patch"] and "defaults.json" not in change["patch"]


def test_a_call_is_found_on_a_line_whose_loop_and_index_are_followed(folder):
    script = """
        import torch
        weights = [[torch.zeros(2**24, device="cuda", requires_grad=True) for _ in range(4)]]
        for run in range(1):
            sum(weight.sum() for weight in weights[run]).backward()
            if run % 2 == 0:
                torch.optim.Adam(weights[run]).step()
    """
    (change,) = [one for one in advice_on(write("job.py", script))["changes"] if one["name"] == "fused_optimizer"]
    assert "Adam(weights[run], fused=True).step()" in change["patch"]


UNUSED_GRAPH = """
    import torch
    from torch import nn
    with torch.device("cuda"):
        model = {model}
    for _ in range(2):
        features = model(torch.ones(16, 256, 256, device="cuda"))
        {use}
"""
STACK = "nn.Sequential(*[layer for _ in range(6) for layer in (nn.Linear(256, 256), nn.Tanh())])"
ENCODER = "nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, 256, batch_first=True), 4).eval()"


@pytest.mark.parametrize(
    ("model", "use", "verdict"),
    [
        (STACK, "del features", "unchanged"),
        (ENCODER, "del features", "another path"),
        (STACK, "if features.requires_grad: features = features.detach() / 2", "no longer compute"),
    ],
)
def test_whether_results_are_unchanged_is_judged_from_the_trial(folder, model, use, verdict):
    advice = advice_on("--gpu-memory=850MB", write("job.py", UNUSED_GRAPH.format(model=model, use=use)))
    found = [" ".join(one["may_change"]) or "unchanged" for one in advice["changes"] if one["name"] == "no_grad"]
    found += [one["reason"] for one in advice["not_tried"] if one["name"] == "no_grad"]
    assert len(found) == 1 and verdict in found[0]


def test_an_interrupt_gives_the_best_plan_so_far(folder):
    script = """
        import time, torch
        first = torch.empty(2**28, device="cuda")
        second = torch.empty(2**27, device="cuda")
        third = torch.empty(2**28, device="cuda")
        time.sleep(0 if "second" in dir() else 600)
    """
    command = [
        sys.executable,
        "-m",
        "line_memprof",
        "advise",
        "--format=json",
        "--patch=plan",
        "--gpu-memory=1GB",
        write("job.py", script),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "+del first" in line)
        process.send_signal(signal.SIGINT)
        advice = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, advice["interrupted"], advice["plan"]["names"]) == (130, True, ["del"])
    assert "+del first" in (folder / "plan").read_text()


def test_trials_that_want_the_same_port_take_turns(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = f"""
        import socket, time, torch
        server = socket.create_server(("127.0.0.1", {port}))
        first = torch.empty(2**28, device="cuda")
        second = torch.empty(2**27, device="cuda")
        time.sleep(1)
    """
    advice = advice_on("--gpu-memory=2GB", write("job.py", script))
    assert (advice["plan"]["peak"], advice["not_tried"]) == (2**30, [])


def test_trials_are_not_forked_where_that_would_change_the_job(folder):
    """The library is set up differently once it has been imported before the script's first line."""
    script = """
        import builtins
        builtins.SIZE = 2**26
        import sized, torch
        first = torch.empty(sized.SIZE, device="cuda")
        second = torch.empty(sized.SIZE, device="cuda")
    """
    (folder / "site-packages").mkdir()
    write("site-packages/sized.py", "import builtins\nSIZE = getattr(builtins, 'SIZE', 2**20)")
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(folder / "site-packages")])
    assert advice_on("--gpu-memory=800MB", write("job.py", script), env={"PYTHONPATH": path})["plan"]["peak"] == 2**28


def test_a_command_of_an_environment_without_us_is_refused(folder):
    venv.create(folder / "other")
    command = folder / "other/bin/train"
    command.write_text(f"#!{folder}/other/bin/python\n")
    command.chmod(0o755)
    for subcommand in ["advise"], ["--dry-run"]:
        assert "other/bin/python, which does not have line_memprof" in refusal(*subcommand, str(command))
