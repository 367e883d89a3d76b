"""LINE_MEMPROF_RECORD, on programs that are started in the ordinary way."""

import os
import signal
import subprocess
import sys

import pytest
from support import as_dict, memprof, python, write

from line_memprof.data import records
from line_memprof.session import ranks

RECORD = {"LINE_MEMPROF_RECORD": "records"}
FAILS = """
    import os, sys
    from blocks import *
    kept = block(2)
    try:
        torch.empty(2**50, device="cuda")
    except torch.OutOfMemoryError:
        {}
"""


def saved(folder):
    return {path.name: as_dict(path) for path in sorted((folder / "records").glob("*.memprof"))}


def test_nothing_of_ours_is_imported_with_the_variable_unset(folder):
    code = "import sys; print([name for name in sys.modules if name.startswith('line_memprof')])"
    assert python("-I", "-c", code).stdout == "[]\n"
    assert "session" not in python("-I", "-c", code, env=RECORD).stdout and not (folder / "records").exists()


def test_a_worker_that_is_killed_has_saved_at_its_error_and_is_named_first(folder):
    write("worker.py", FAILS.format("os.kill(os.getpid(), 9) if sys.argv[1] == '1' else None"))
    script = """
        import os, subprocess, sys
        os.mkdir("elsewhere")
        for rank in "01":
            variables = {**os.environ, "RANK": rank, "WORLD_SIZE": "2"}
            subprocess.run([sys.executable, "../worker.py", rank], env=variables, cwd="elsewhere")
    """
    result = python(write("job.py", script), env=RECORD)
    assert result.stdout == "" and all(line.startswith("[W") for line in result.stderr.splitlines())  # torch's own
    (first, survivor), (second, killed) = saved(folder).items()
    assert ".rank0.pid" in first and ".rank1.pid" in second
    assert [(error["fatal"], error["lineno"]) for error in survivor["ooms"] + killed["ooms"]] == [(False, 5), (True, 5)]
    assert killed["ooms"][0]["allocated"] == 8 * 2**20
    shown = memprof("view", "records").stdout
    (heading,) = [line for line in shown.splitlines() if "to run out of memory" in line]
    assert ".rank1.pid" in heading


def test_a_fatal_error_gets_the_summary_even_if_the_folder_cannot_be_written(folder):
    write("records", "a file")
    result = python(write("job.py", FAILS.format("raise")), env=RECORD, status=1)
    assert result.stderr.count("Cannot record into") == 1 and "Out of memory: asked for" in result.stderr


def test_watch_asks_a_recorded_process_to_save(folder):
    write("job.py", "from blocks import *\nkept = block(3)\nprint(flush=True)\ninput()\n")
    (folder / "records").mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "job.py"], env=os.environ | RECORD, **pipes) as job:
        job.stdout.readline()
        assert "12.6 MB" in memprof("watch", "--once", "records").stdout
        job.terminate()
        assert job.wait() == -signal.SIGTERM
    assert [one["run"]["ending"] for one in saved(folder).values()] == ["signal"]


def test_the_folder_loses_its_oldest_records_but_keeps_failures_and_other_files(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MOST_BYTES", 300)
    names = ["own.memprof", *(f"host.pid{number}.0123abcd.memprof" for number in range(5))]
    for age, name in enumerate(names):
        (tmp_path / name).write_text(('"first_failure"' * (age == 1)).ljust(100))
        os.utime(tmp_path / name, (age, age))
    records.keep_within_limits(str(tmp_path), str(tmp_path / names[-1]))
    assert set(os.listdir(tmp_path)) == {names[0], names[1], names[4], names[5]}


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ("MV2_COMM_WORLD_RANK=3 MV2_COMM_WORLD_SIZE=4", "3"),
        ("PMIX_RANK=0", "0"),
        ("PALS_RANKID=5 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2", "5"),
        ("PMIX_RANK=1 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 RANK=9 WORLD_SIZE=16", "9"),
        ("PMIX_RANK=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", None),
        ("PMIX_RANK=0 OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1", None),
    ],
)
def test_each_launchers_rank(monkeypatch, variables, rank):
    for pair in variables.split():
        monkeypatch.setenv(*pair.split("="))
    assert ranks.launcher_rank() == rank and ranks.launcher_rank(ranks.variables()) is None
