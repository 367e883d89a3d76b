"""Helpers for tests. Lines are found by a tag in their source, such as `# A`."""

import os
import re
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
import warm

from line_memprof import dry_run, load_stats
from line_memprof.real_files import SCRATCH_VARIABLE

ROOT = Path(__file__).parents[1]
U = 4 * 2**20

# The same helpers, for scripts: `from blocks import *`.
BLOCKS = """
import torch
U = 4 * 2**20
def block(units=1, device="cuda"):
    return torch.zeros(units * U // 4, device=device)
"""


def block(units=1, device="cuda"):
    import torch

    return torch.zeros(units * U // 4, device=device)


def as_dict(profile):
    if isinstance(profile, str | Path):
        profile = load_stats(profile)
    if hasattr(profile, "get_stats"):
        profile = profile.get_stats()
    return profile if isinstance(profile, dict) else profile.to_dict()


def line(profile, tag, function=None):
    found = [
        one
        for one in as_dict(profile)["lines"]
        if re.search(rf"# ?{tag}$", one["source"])
        and (
            one["function"].endswith(function)
            if function
            else not one["function"].endswith(("comp>", "expr>", "lambda>"))
        )
    ]
    assert len(found) == 1, f"{len(found)} lines are tagged {tag}"
    return found[0]


def units(profile, tag, *fields, device="cuda:0", function=None):
    """The line's figures in units of U: one field's, or a tuple of several. `net` by default."""
    memory = line(profile, tag, function)["memory"].get(device)
    values = tuple(memory[field] / U if memory else 0 for field in fields or ["net"])
    return values if len(values) > 1 else values[0]


def function_names(profile):
    return {one["function"].rpartition("<locals>.")[2] for one in as_dict(profile)["lines"]}


def assert_invariants(profile):
    profile = as_dict(profile)
    for name, device in profile["devices"].items():
        memories = [one["memory"][name] for one in profile["lines"] if name in one["memory"]]
        owned = sum(memory["at_peak"] for memory in memories)
        # `at_peak_older` is what no path owns, so this bounds the rest. `reference.check` knows its true value.
        assert min(device["at_peak_older"], device["at_peak_unprofiled"]) >= 0
        assert max(device["start"], device["end"]) <= device["peak"] <= device["peak_reserved"]
        assert sum(path["at_peak"].get(name, 0) for path in profile["call_paths"]) == owned
        for memory in memories:
            for field in ("peak", "live", "at_peak"):
                assert 0 <= memory[field] <= memory["allocated"]


def write(path, source):
    """Writes a script, and the `blocks` module beside it."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
    if "blocks import" in source:
        path.with_name("blocks.py").write_text(BLOCKS)
    return str(path)


def python(*arguments, status=0, env=None, timeout=400, cold=False, **options):
    words, folder = list(map(str, arguments)), options.get("cwd", os.getcwd())
    # A real driver does not survive a fork, and some libraries start it as they are imported.
    may_be_warm = dry_run.is_active() and not (cold or env or options.keys() - {"cwd"})
    if may_be_warm and (modules := warm.modules_for(words, folder)):
        result = warm.run(modules, words, folder, timeout)
    else:
        variables = {name: value for name, value in {**os.environ, **(env or {})}.items() if value is not None}
        options |= {"capture_output": True, "encoding": "utf-8", "env": variables, "timeout": timeout}
        result = subprocess.run([sys.executable, *words], **options)
    assert status is None or result.returncode == status, result.stdout + result.stderr
    return result


def memprof(*arguments, **options):
    return python("-m", "line_memprof", *arguments, **options)


def refusal(*arguments, **options):
    """The one line with which the command refuses."""
    result = memprof(*arguments, status=2, **options)
    assert result.stdout == ""
    (message,) = result.stderr.splitlines()
    return message


def without_dry_run():
    """Variables for a process that sees the machine as it is."""
    return (
        dict.fromkeys((dry_run.CARD_VARIABLE, SCRATCH_VARIABLE, "LD_PRELOAD", "LD_LIBRARY_PATH"))
        if dry_run.is_active()
        else {}
    )


def wait_for_janitors(temporary_folder):
    deadline = time.monotonic() + 30
    while list(Path(temporary_folder).glob("line_memprof-runs-*/*/alive")):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def tree(folder):
    """All that a change to a file could alter, for everything in a folder but profiles."""
    return {
        str(path.relative_to(folder)): (
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
            path.lstat().st_mode,
            path.lstat().st_nlink,
            path.lstat().st_mtime_ns,
        )
        for path in Path(folder).rglob("*")
        if path.suffix != ".memprof"
    }


def pretrained(name):
    """Skips the test where the model cannot be downloaded."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download(name, "config.json")
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded: {type(error).__name__}")
    return name
