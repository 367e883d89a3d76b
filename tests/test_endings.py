"""A profile is saved however the program ends."""

import os
import signal
import subprocess
import sys
import time

import pytest
from support import as_dict, memprof, units, write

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
    ignored = [number for number in (signal.SIGINT, signal.SIGHUP) if signal.getsignal(number) == signal.SIG_IGN]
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
    assert memprof("-p", "job.py", write("job.py", START + ending), status=status).stdout == output
    assert units("job.py.memprof", "A", "live") == 2


def test_threads_that_outlast_the_script(folder):
    memprof(write("job.py", START + "def late():\n    block(3)  # B\nthreading.Timer(0.3, late).start()"))
    assert units("job.py.memprof", "B", "peak") == 3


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
