"""One suite for both kinds of machine. With no GPU, pytest starts again on two pretend ones."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest

from line_memprof import dry_run
from line_memprof.dry_run import launch
from line_memprof.native import libraries
from line_memprof.native.build import build_all
from line_memprof.sources.live import leaks

IN_FRESH_PROCESS = "LINE_MEMPROF_TEST_IS_FRESH"
os.environ.pop("HF_HUB_OFFLINE", None)  # tests serve hubs of their own, and skip what cannot be downloaded
os.environ.pop("TRANSFORMERS_OFFLINE", None)
os.environ["USE_HUB_KERNELS"] = "NO"  # else newer transformers download kernels for a checkpoint
# From 2.16, torch makes a cuBLAS workspace for each product and frees it. That would be the peak of every small job
# here, so it keeps them as earlier releases do. test_first_screen.py tests the default.
os.environ.setdefault("TORCH_CUBLAS_WORKSPACE_CACHE", "1")
STARTUP = str(Path(__file__).with_name("startup"))
if STARTUP not in (paths := os.environ.get("PYTHONPATH", "").split(os.pathsep)):
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (*paths, STARTUP)))
pytest.register_assert_rewrite("support", "reference", "reported", "proving", "browsing")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    if dry_run.is_active() or hasattr(config, "workerinput"):
        return
    import torch

    build_all(libraries.ALL)
    if not torch.cuda.is_available():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], launch.environment(count=2))


def pytest_configure(config):
    config.addinivalue_line("markers", "fresh_process(**env): run in a new process, with these variables set")
    config.addinivalue_line("markers", "two_devices: run on pretend GPUs if the machine has only one")
    config.addinivalue_line("markers", "real_gpu: needs computed values or real hardware")


def pytest_report_header():
    return "GPU: " + ("pretend (dry run)" if dry_run.is_active() else "real")


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_gpu") and dry_run.is_active():
        pytest.skip("needs a real GPU")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if IN_FRESH_PROCESS in os.environ:
        return None
    import torch

    fresh = pyfuncitem.get_closest_marker("fresh_process")
    if pyfuncitem.get_closest_marker("two_devices") and torch.cuda.device_count() < 2:
        environment = launch.environment(count=2)
    elif fresh:
        environment = {**os.environ, **fresh.kwargs}
    else:
        return None
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", pyfuncitem.nodeid]
    environment |= {IN_FRESH_PROCESS: "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = subprocess.run(
        command, env=environment, cwd=pyfuncitem.config.rootpath, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0 and "1 passed" in result.stdout, result.stdout + result.stderr
    return True


@pytest.fixture(scope="session")
def lasting_bytes():
    """What each device still held after the last garbage collection."""
    return []


@pytest.fixture(autouse=True)
def clean_allocator(lasting_bytes):
    """An empty cache gives blocks of exactly the size asked for."""
    torch = sys.modules.get("torch")
    if not torch or not torch.cuda.is_initialized():
        return

    def allocated():
        return [torch.cuda.memory_allocated(device) for device in range(torch.cuda.device_count())]

    torch._C._cuda_clearCublasWorkspaces()  # one that sits in a larger segment keeps the rest of it cached
    # A whole collection takes half a second in this process, so earlier tests' objects are frozen. They are looked at
    # again only when garbage among them may be holding blocks.
    gc.collect()
    if allocated() != lasting_bytes:
        gc.unfreeze()
        gc.collect()
        lasting_bytes[:] = allocated()
    gc.freeze()
    torch.cuda.empty_cache()


@pytest.fixture(autouse=True)
def patient_search(monkeypatch):
    """This process's heap grows with every library that a test loads, and the machine may be busy."""
    monkeypatch.setattr(leaks, "_SECONDS_IN_THE_RUN", 60)
    monkeypatch.setattr(leaks, "_SECONDS_AT_THE_END", 60)


@pytest.fixture
def compiler(folder):
    """For a test that compiles in this process. Worker processes would take longer to start than its kernels do."""
    import torch._inductor.config

    with torch._inductor.config.patch(compile_threads=1):
        yield
    torch._dynamo.reset()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
