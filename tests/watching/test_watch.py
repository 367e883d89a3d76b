"""`memprof watch`, and saves on request."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import threading
import time
import urllib.request
from itertools import pairwise
from pathlib import Path

import pytest
from samples import SAVED, sample, saved
from support import memprof, refusal, write

from line_memprof import load_stats
from line_memprof.cli import watch
from line_memprof.cli.main import main
from line_memprof.watching import process

SERVER = """
    import gc, http.server, signal, sys
    from blocks import *
    model, answers = torch.nn.Linear(1024, 1024, device="cuda"), []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            with torch.no_grad():
                answer = model(torch.zeros(256, 1024, device="cuda"))  # LEAK
            answers.append(answer)  # culprit
            self.send_response(200)
            self.end_headers()
            self.wfile.write(str(len(answers)).encode())
        def log_message(self, *_):
            pass

    def stop(*_):
        print(gc.get_threshold() == (777, 11, 12), sys.getswitchinterval() == interval, flush=True)
        sys.exit()

    gc.set_threshold(777, 11, 12)
    interval = sys.getswitchinterval()
    signal.signal(signal.SIGUSR1, stop)
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
"""


def start(*arguments, **options):
    command = [sys.executable, "-m", "line_memprof", *arguments]
    return subprocess.Popen(command, **{"stdout": subprocess.PIPE, "text": True, **options})


def read_until(watcher, words):
    rows = []
    for row in watcher.stdout:
        rows.append(row)
        if words in row:
            return "".join(rows)
    pytest.fail(f"{words!r} never came:\n{''.join(rows)}")


def test_a_leaking_server_is_watched_found_and_stopped(folder):
    server = start("-q", write("server.py", SERVER))  # with no -i
    port, answers, is_done = int(server.stdout.readline()), [], threading.Event()

    def ask():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        while not is_done.wait(0.02):
            answers.append(int(opener.open(f"http://127.0.0.1:{port}", timeout=30).read()))

    (client := threading.Thread(target=ask)).start()
    watcher = start("watch", "server.py.memprof", "-i", "0.5")
    try:
        read_until(watcher, "the card is full in about")
        update = read_until(watcher, "# culprit")
        assert re.search(r"\+[\d.]+ MB  server.py:8  .*# LEAK", update) and "\x1b" not in update
        assert load_stats("server.py.memprof").document["run"]["ending"] == "running" and client.is_alive()
        is_done.set()
        client.join()
        watcher.send_signal(signal.SIGSTOP)  # so that no save is under way as the server looks at its settings
        time.sleep(1.5)
        server.send_signal(signal.SIGUSR1)
        assert server.communicate(timeout=60)[0] == "True True\n"
        watcher.send_signal(signal.SIGCONT)
        assert "The job has ended" in watcher.communicate(timeout=60)[0]
    finally:
        is_done.set()
        server.kill()
        watcher.kill()
    assert (server.returncode, watcher.returncode) == (0, 0)
    assert len(answers) > 20 and all(late == early + 1 for early, late in pairwise(answers))
    assert not os.path.exists("server.py.memprof.request")


def running(pid=None, ending="running", run_id="a", live=None, seconds=0.0):
    """A profile that has just been saved."""
    document = sample()
    started = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(time.time() - seconds))
    document["run"] = {
        "id": run_id,
        "pid": pid or os.getpid(),
        "hostname": os.uname().nodename,
        "command": ["job.py"],
        "started": started,
        "seconds": seconds,
        "ending": ending,
        "versions": {},
        "cards": {"cuda:0": {"name": "L4", "capacity": 24 * 10**9}},
    }
    if live:
        document["devices"]["cuda:0"]["end"] = live
    return document


@pytest.fixture
def impatient(monkeypatch):
    for module in (watch, process):
        monkeypatch.setattr(module, "SECONDS_TO_ANSWER", 0.1)
    monkeypatch.setattr(watch, "_SECONDS_FOR_A_FILE", 0.5)
    monkeypatch.setattr(process, "_LEAST_QUIET_SECONDS", 0.1)
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # pytest's own handlers stay


def test_all_ranks_or_one(folder, impatient, capsys):
    saved("job.rank0.memprof", running(live=10**8))
    saved("job.rank1.memprof", running(live=10**9))
    saved("job.rank2.memprof", running(ending="exit", run_id="earlier", seconds=5) | {"warnings": ["old"]})
    old = json.loads(Path("job.rank2.memprof").read_text())
    old["run"]["started"] = "2020-01-01T00:00:00+00:00"
    saved("job.rank2.memprof", old)
    assert main(["watch", "job.memprof", "--once"]) == 0
    text = capsys.readouterr().out
    assert "rank0" in text and "job.rank1.memprof, saved at" in text and "1.00 GB live" in text and "rank2" not in text
    assert main(["watch", "job.rank0.memprof", "--once"]) == 0
    assert "rank1" not in capsys.readouterr().out


def test_a_job_that_is_quiet_and_then_killed(folder, impatient, capsys):
    job = subprocess.Popen(["sleep", "60"])
    saved("job.memprof", running(job.pid))
    threading.Timer(1.5, job.kill).start()
    assert main(["watch", "job.memprof", "-i", "0.05"]) == 0
    job.wait()
    before, _, after = capsys.readouterr().out.partition("ended with no last save")
    assert "gone quiet" in before and "The job has ended" in after


def test_a_terminal_is_redrawn_and_ctrl_c_leaves_nothing(folder):
    saved("job.memprof", running())
    ours, theirs = pty.openpty()
    watcher = start("watch", "job.memprof", stdout=theirs, stderr=subprocess.PIPE, env={**os.environ, "TERM": "xterm"})
    os.close(theirs)
    screen = os.read(ours, 2**16)
    watcher.send_signal(signal.SIGINT)
    assert (watcher.communicate(timeout=30)[1], watcher.returncode) == ("", 0)
    os.close(ours)
    assert screen.startswith(b"\x1b[H\x1b[J") and os.listdir() == ["job.memprof"]


def test_bad_input(folder, impatient, capsys):
    assert "Give its output" in refusal("watch", "absent/job.memprof")
    Path("notes.txt").write_text("hello")
    for path, words in [
        ("notes.txt", "not a line_memprof profile"),
        (str(SAVED / "format1.memprof"), "memprof view"),
        ("job.memprof", "No job saved job.memprof"),
    ]:
        assert main(["watch", path]) == 2 and words in capsys.readouterr().err
    assert os.listdir() == ["notes.txt"]


def test_a_script_called_watch_still_runs(folder):
    assert memprof("-q", write("watch", "print('ran')")[-5:]).stdout == "ran\n"
