"""Compiling the probe on first use, and installing the package outside the checkout."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time

import pytest
from support import ROOT, memprof, python, refusal, without_dry_run, write

BUILD = "from line_memprof.native.build import *; print(build(ALLOCATOR_PROBE))"


@pytest.fixture
def cache(folder, monkeypatch):
    monkeypatch.setenv("LINE_MEMPROF_CACHE", str(folder / "a cache"))
    return folder / "a cache"


def start_build(**options):
    return subprocess.Popen(
        [sys.executable, "-c", BUILD], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def test_a_killed_build_blocks_nobody_and_eight_ranks_build_once(cache):
    killed = start_build(start_new_session=True)
    assert "compiling the allocator probe" in killed.stderr.readline()
    time.sleep(0.3)
    os.killpg(killed.pid, signal.SIGKILL)
    killed.communicate()

    outputs = [rank.communicate() for rank in [start_build() for _ in range(8)]]
    assert sum("compiling" in errors for _, errors in outputs) == 1
    (path,) = {output.strip() for output, _ in outputs}

    os.truncate(path, 1000)
    assert "compiling" in python("-c", BUILD).stderr
    assert python("-c", BUILD).stderr == "" and os.path.getsize(path) > 1000


def test_a_cache_that_cannot_be_written(cache):
    cache.write_text("a file, where a folder should be")
    assert "Set LINE_MEMPROF_CACHE" in memprof("doctor", status=2).stderr


def test_doctor():
    assert "exact on" in memprof("doctor", env=without_dry_run()).stdout
    assert "Install g++" in memprof("doctor", status=2, env={"CXX": "no-such-compiler"}).stderr
    assert "unrecognized" in refusal("doctor", "extra")


def test_an_installed_wheel_built_from_the_sdist(folder, cache):
    unwanted = shutil.ignore_patterns(".*", "build", "*.so", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, "checkout", ignore=unwanted)
    python(
        "-m",
        "build",
        "--no-isolation",
        "--skip-dependency-check",
        "--outdir",
        "dist",
        "checkout",
        env={"CXXFLAGS": "-O0 -fno-lto"},
    )
    (wheel,) = folder.glob("dist/*.whl")
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", "site", wheel)
    shutil.rmtree("checkout")

    write("job.py", "from blocks import *\nimport line_memprof\nprint(line_memprof.__file__)\nkept = block(2)\n")
    paths = os.pathsep.join([str(folder / "site"), sysconfig.get_path("purelib")])
    result = python("-S", "site/bin/memprof", "--dry-run", "job.py", env={**without_dry_run(), "PYTHONPATH": paths})
    assert result.stdout.startswith(str(folder / "site"))
    assert "compiling the allocator probe" in result.stderr and "peak 8.4 MB" in result.stderr


@pytest.mark.parametrize(
    ("pretence", "remedy"),
    [("sys.platform = 'win32'", "WSL 2"), ("sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1", "free-threaded")],
)
def test_other_platforms_are_refused_with_a_remedy(pretence, remedy):
    code = f"import runpy, sys, sysconfig, Cython.Build, setuptools; {pretence}; runpy.run_path('setup.py')"
    (message,) = python("-c", code, status=1, cwd=ROOT).stderr.splitlines()
    assert remedy in message
