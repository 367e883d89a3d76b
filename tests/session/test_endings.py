"""A profile is saved however the program ends."""

import os
import signal
import subprocess
import sys
import time
from datetime import datetime, timedelta, timezone

import pytest
from support import U, as_dict, assert_invariants, memprof, units, write

START = "import os, signal, sys, threading, time\nfrom blocks import *\nkept = block(2)  # A\n"
RAISE_AGAIN = """
def handler(*_):
    print("handled", flush=True)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGTERM)
signal.signal(signal.SIGTERM, handler)
"""
# Holds the main thread inside C, as a stuck collective does.
STUCK = """
import ctypes
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGTERM)).start()
mutex = ctypes.create_string_buffer(64)
ctypes.CDLL(None).pthread_mutex_lock(mutex), ctypes.CDLL(None).pthread_mutex_lock(mutex)
"""


@pytest.fixture(autouse=True)
def default_signals():
    """`nohup` and `&` make children ignore these. A handler, unlike that, is not inherited."""
    ignored = [
        number
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
        if signal.getsignal(number) == signal.SIG_IGN
    ]
    for number in ignored:
        signal.signal(number, lambda *_: None)
    yield
    for number in ignored:
        signal.signal(number, signal.SIG_IGN)


@pytest.mark.parametrize(
    ("ending", "status", "output"),
    [
        ("1 / 0", 1, ""),
        ("sys.exit(3)", 3, ""),
        ("os._exit(4)", 4, ""),
        ("os.kill(os.getpid(), signal.SIGINT); time.sleep(9)", -signal.SIGINT, ""),
        ("os.kill(os.getpid(), signal.SIGTERM); print('late', flush=True)", -signal.SIGTERM, ""),
        ("os.kill(os.getpid(), signal.SIGHUP); time.sleep(9)", -signal.SIGHUP, ""),
        ("signal.signal(15, lambda *_: print('handled')); os.kill(os.getpid(), 15)", 0, "handled\n"),
        (RAISE_AGAIN + "os.kill(os.getpid(), signal.SIGTERM); time.sleep(9)", -signal.SIGTERM, "handled\n"),
        (STUCK, -signal.SIGTERM, ""),
        ("import atexit; atexit.register(globals().pop, 'kept')", 0, ""),
    ],
    ids="error exit _exit ctrl-c sigterm sighup handler raised-again stuck atexit".split(),  # noqa: SIM905
)
def test_endings(ending, status, output, folder):
    is_cold = "exit(3)" in ending or "SIGINT" in ending  # these depend on how Python itself started
    assert memprof("-p", "job.py", write("job.py", START + ending), status=status, cold=is_cold).stdout == output
    assert units("job.py.memprof", "A", "live") == 2


@pytest.mark.parametrize("name", ["USR1", "USR2", "ALRM", "XCPU", "QUIT", "INT"])
def test_any_signal_that_can_be_caught(name, folder):
    number = signal.Signals[f"SIG{name}"]
    script = f"""
        import os, resource, signal, time
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal({number}, signal.SIG_DFL)
        os.kill(os.getpid(), {number})  # A
        time.sleep(9)
    """
    memprof(write("job.py", script), status=-number)
    assert as_dict("job.py.memprof")["run"]["ending"] == "signal"


def test_faulthandler_prints_one_stack_and_passes_the_signal_on(folder):
    script = """
        import faulthandler, os, signal, time
        faulthandler.register(signal.SIGTERM, chain=True)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(9)
    """
    assert memprof(write("job.py", script), status=-signal.SIGTERM).stderr.count("most recent call first") == 1
    assert as_dict("job.py.memprof")["run"]["ending"] == "signal"


def test_a_native_handler_that_calls_the_one_before_it_does_not_end_the_program(folder):
    script = """
        import ctypes, os, signal
        Handler, libc = ctypes.CFUNCTYPE(None, ctypes.c_int), ctypes.CDLL(None)
        libc.signal.restype = ctypes.c_void_p
        handler = Handler(lambda number: earlier and Handler(earlier)(number))
        earlier = libc.signal(signal.SIGTERM, handler)
        libc["raise"](signal.SIGTERM)
        print("alive")
    """
    assert memprof(write("job.py", script)).stdout == "alive\n"


def test_a_program_that_closes_every_descriptor_keeps_its_files_clean(folder):
    ending = """
os.closerange(3, 1024)
files = [open(f"data{i}.txt", "w") for i in range(4)]
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(9)
"""
    memprof("-p", "job.py", write("job.py", START + ending), status=-signal.SIGTERM)
    assert [path.read_text() for path in folder.glob("data*")] == [""] * 4
    assert units("job.py.memprof", "A", "live") == 2


def test_a_server_that_is_stopped_learns_what_holds_its_leak(folder):
    server = """
def serve():
    answers = []
    for _ in range(20):
        answers.append(block())
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(9)
serve()
"""
    report = memprof("--explain", write("job.py", START + server), status=-signal.SIGTERM).stderr
    assert "`answers`" in report and "--explain" not in report


def test_a_save_that_outlasts_the_deadline_leaves_a_smaller_profile(folder):
    script = """
        import os, signal, time
        from blocks import *
        from line_memprof.session import _signals, endings
        from line_memprof.api.profiler import LineProfiler
        kept = block(2)  # A
        import many
        _signals.prepare(endings._RELAY, 2)
        LineProfiler.get_stats = lambda self, **_: time.sleep(60)  # every save but the smallest calls this
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(9)
    """
    write("many.py", "import torch\nkept = []\n" + "kept.append(torch.empty(1, device='cuda'))\n" * 3000)
    assert "Out of time" in memprof("-p", "job.py,many.py", write("job.py", script), status=-signal.SIGTERM).stderr
    profile = as_dict("job.py.memprof")
    assert_invariants(profile)
    assert units(profile, "A", "live") == 2 and len(profile["lines"]) < 1100
    assert (
        profile["devices"]["cuda:0"]["peak"] == 2 * U + 3000 * 512 and "largest owners only" in profile["warnings"][0]
    )


def test_threads_that_outlast_the_script(folder):
    memprof(write("job.py", START + "def late():\n    block(3)  # B\nthreading.Timer(0.3, late).start()"))
    assert units("job.py.memprof", "B", "peak") == 3


def test_the_collector_keeps_running_during_saves(folder):
    script = """
        import gc, time
        from blocks import *
        kept, before, end = block(1), gc.get_threshold(), time.monotonic() + 1
        while time.monotonic() < end:
            assert gc.isenabled() and gc.get_threshold() == before
        print(open("job.py.memprof").read().count('"running"'))
    """
    assert memprof("-i", "0.02", write("job.py", script)).stdout == "1\n"


def test_intervals_survive_sigkill(folder):
    write("job.py", START + "time.sleep(200)")
    job = subprocess.Popen([sys.executable, "-m", "line_memprof", "-i", "0.2", "-p", "job.py", "job.py"])
    try:
        while job.poll() is None and not (os.path.exists("job.py.memprof") and as_dict("job.py.memprof")["devices"]):
            time.sleep(0.1)
    finally:
        job.kill()
    assert job.wait() == -signal.SIGKILL
    assert units("job.py.memprof", "A", "live") == 2


def test_a_folder_that_vanishes_does_not_lose_the_profile(folder):
    os.mkdir("results"), os.mkdir("spare")
    write("job.py", START + "os.rmdir('results')")
    result = memprof("-o", "results/job.memprof", "job.py", env={"TMPDIR": str(folder / "spare")})
    (rescued,) = folder.glob("spare/*job.memprof")
    assert rescued.name in result.stderr and units(rescued, "A") == 2


def test_a_memprof_inside_a_profiled_job_still_saves_on_a_signal(folder):
    write("inner.py", START + STUCK)
    outer = (
        "import subprocess, sys; subprocess.run([sys.executable, '-m', 'line_memprof', '-p', 'inner.py', 'inner.py'])"
    )
    memprof("-c", outer)
    assert units("inner.py.memprof", "A", "live") == 2


def test_the_profile_records_its_run(folder):
    before = datetime.now(timezone.utc)
    memprof(
        write(
            "job.py", START + "print(torch.cuda.get_device_name(), torch.__version__, file=open('seen', 'w'))\n1 / 0"
        ),
        "-x",
        status=1,
    )
    run = as_dict("job.py.memprof")["run"]
    assert (run["command"], run["ending"]) == (["job.py", "-x"], "exception")
    started = datetime.fromisoformat(run["started"])
    assert before < started < started + timedelta(seconds=run["seconds"]) < datetime.now(timezone.utc)
    assert f"{run['cards']['cuda:0']['name']} {run['versions']['torch']}\n" == (folder / "seen").read_text()
