"""`memprof fit`, on torch's real allocator."""

import json
import shlex
import signal
import subprocess
import sys

import pytest
from support import memprof, refusal, write

MIB = 2**20
# A card of 2 GiB has 527 MiB of context, and `empty` loads no kernel. So 1,521 MiB are left, for 100 + 20 x 71.
JOB = """
    import os, torch
    ROWS = 100
    open("notes.txt", "a").write("a trial was here")
    os.makedirs("outputs")
    fixed = torch.empty(100 * 2**20, dtype=torch.uint8, device="cuda")
    rows = torch.empty(ROWS, 20 * 2**20, dtype=torch.uint8, device="cuda")
"""


def test_the_largest_value_is_exact_and_no_file_changes(folder):
    write("job.py", JOB)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = memprof("fit", "--gpu-memory", "2GiB", "--vary", "ROWS", "--format", "json", "job.py")
    found = json.loads(result.stdout)
    assert (found["answer"], found["fixed_bytes"], found["bytes_per_unit"]) == (71, 100 * MIB, 20 * MIB)
    assert found["fails_at"]["lineno"] == 6 and found["warnings"] == []
    assert all(one["fits"] == (one["value"] <= 71) for one in found["trials"])
    assert result.stderr.count("Run ") == len(found["trials"]) <= 5
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_an_interrupted_search_gives_the_best_value_so_far(folder):
    script = JOB.replace("100\n", "4\n", 1) + "    import time; time.sleep(0 if ROWS == 4 else 600)"
    options = "--format=json", "--gpu-memory=2GiB", "--vary=ROWS", write("job.py", script)
    command = [sys.executable, "-m", "line_memprof", "fit", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert "s more." in next(line for line in process.stderr if "peak" in line)
        next(line for line in process.stderr if "Run 2" in line)
        process.send_signal(signal.SIGINT)
        found = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, found["interrupted"], found["answer"]) == (130, True, 4)


def test_a_job_that_does_not_fit_is_told_the_command_that_gives_its_need(folder):
    rows = memprof(
        "--dry-run", "--gpu", "H100", "--gpu-memory", "2GiB", write("job.py", JOB), status=1
    ).stderr.splitlines()
    fit, advise = (next(row for row in rows if f": memprof {command} " in row) for command in ("fit", "advise"))
    assert "Verdict: does not fit." in rows
    assert advise.endswith(": memprof advise --gpu H100 --gpu-memory 2048MiB job.py")
    assert "1 file was held back" in rows[-1]
    answer = memprof(*shlex.split(fit.partition(": memprof ")[2]), status=1).stdout
    assert "It needs 2.75 GB: 2.20 GB allocated" in answer and "Cards that hold it: RTX4070, " in answer


def test_a_failure_that_is_not_about_memory_is_shown(folder):
    result = memprof("fit", write("job.py", "raise KeyError('no such set')"), "{}", status=2)
    assert result.stdout == "" and "not for lack of memory: KeyError: 'no such set'" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("fit --vary ROW job.py", "Did you mean ROWS?"),
        ("fit --vary ROWS job.py {}", "one thing at a time"),
        ("fit --range 9:1 job.py {}", "LOW:HIGH"),
        ("fit jbo.py", "Did you mean job.py?"),
        ("advise --patch job.py job.py", "Give it a new name"),
    ],
)
def test_bad_input_is_refused_at_once(folder, arguments, remedy):
    write("job.py", JOB)
    assert remedy in refusal(*arguments.split())


def test_a_script_called_fit_still_runs(folder):
    write("fit", "print('mine')")
    assert memprof("-q", "fit").stdout == "mine\n"
