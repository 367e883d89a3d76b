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

from line_memprof import MemprofError
from line_memprof.native import toolchain
from line_memprof.native.build import build
from line_memprof.native.libraries import ALLOCATOR_PROBE, OPERATOR_PROBE, RUNTIME, SMALL_OPS

BUILD = "from line_memprof.native.build import *; print(build(libraries.ALLOCATOR_PROBE))"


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


def test_an_installed_wheel_built_from_the_sdist(folder, request):
    # A cached library is found by the hash of its sources, so using these shows that the wheel has those whole.
    slow_to_compile = [build(one).parent for one in (RUNTIME, SMALL_OPS, OPERATOR_PROBE)]
    cache = request.getfixturevalue("cache")
    for one in slow_to_compile:
        shutil.copytree(one, cache / one.name, symlinks=True)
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
    assert (folder / "site/line_memprof_record.pth").exists()

    write("job.py", "from blocks import *\nimport line_memprof\nprint(line_memprof.__file__)\nkept = block(2)\n")
    paths = os.pathsep.join([str(folder / "site"), sysconfig.get_path("purelib")])
    result = python("-S", "site/bin/memprof", "--dry-run", "job.py", env={**without_dry_run(), "PYTHONPATH": paths})
    assert result.stdout.startswith(str(folder / "site"))
    assert "compiling the allocator probe" in result.stderr and "peak 8.4 MB" in result.stderr
    assert result.stderr.count("compiling") == 1


@pytest.mark.parametrize(
    ("pretence", "remedy"),
    [
        ("sys.platform = 'win32'", "WSL 2"),
        ("sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1", "free-threaded"),
        ("sysconfig.get_path = str", "python3-dev"),
    ],
)
def test_other_platforms_are_refused_with_a_remedy(pretence, remedy):
    code = f"import runpy, sys, sysconfig, Cython.Build, setuptools; {pretence}; runpy.run_path('setup.py')"
    (message,) = python("-c", code, status=1, cwd=ROOT).stderr.splitlines()
    assert remedy in message


@pytest.fixture
def conda(tmp_path, monkeypatch):
    """A torch laid out as conda-forge's, on a machine whose only CUDA toolkit is of another release."""
    package = tmp_path / "lib/python3/site-packages/torch"
    (package / "lib").mkdir(parents=True)
    (package / "version.py").write_text("__version__ = '2.10.0'\ncuda: Optional[str] = '12.9'\n")
    (tmp_path / "include/c10").mkdir(parents=True)
    for name in "libc10.so", "libc10_cuda.so":
        (tmp_path / "lib" / name).touch()
        (package / "lib" / name).symlink_to(f"../../../../{name}")
    monkeypatch.setattr(toolchain, "_package_folder", {"torch": package}.get)
    monkeypatch.setenv("CUDA_HOME", str(add_toolkit(tmp_path / "cuda", 13000).parent))
    return tmp_path


def add_toolkit(folder, version):
    write(folder / "include/cuda_runtime_api.h", f"#define CUDART_VERSION  {version}")
    write(folder / "include/crt/host_config.h", "")
    return folder / "include"


def test_condas_torch_and_headers_of_its_own_cuda_release_only(conda):
    torch = toolchain.find_torch()
    assert f"-isystem{conda}/include" in torch.compile_flags()
    with pytest.raises(MemprofError, match=r"of CUDA 12.* are CUDA 13's.*conda install"):
        toolchain.find_cuda_headers(torch)
    headers = add_toolkit(conda / "targets/x86_64-linux", 12090)
    assert toolchain.find_cuda_headers(torch) == [headers]


def test_a_checkout_that_is_not_built_hides_nothing_from_doctor_and_says_so_to_others(folder):
    shutil.copytree(ROOT / "line_memprof", "line_memprof", ignore=shutil.ignore_patterns("*.so"))
    command = os.path.join(sysconfig.get_path("scripts"), "memprof")
    assert "exact on" in python(command, "doctor").stdout
    script = "import sys; sys.meta_path[:] = [one for one in sys.meta_path if 'ditable' not in repr(one)]\n"
    script += "[sys.modules.pop(name) for name in list(sys.modules) if 'line_memprof' in name]\n"
    assert "Run from another folder" in python("-c", script + "from line_memprof import LineProfiler", status=1).stderr


@pytest.mark.parametrize("library", [ALLOCATOR_PROBE, OPERATOR_PROBE, RUNTIME, SMALL_OPS], ids=lambda one: one.filename)
def test_the_compiler_has_no_warning(library):
    assert "warning:" not in build(library).with_name("build.log").read_text()
