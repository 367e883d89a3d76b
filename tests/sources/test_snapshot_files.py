"""Snapshots as people are sent them: from other releases of torch, cut short, damaged or hostile."""

import functools
import gzip
import json
import os
import pickle
import random
import resource
import shutil

import pytest
from support import ROOT, as_dict, line, memprof, python, refusal

from line_memprof import load_stats
from line_memprof.cli.main import main
from line_memprof.errors import ProfileFileError
from line_memprof.sources.snapshot.unpickling import LARGEST_SNAPSHOT

SNAPSHOTS = ROOT / "tests/saved/snapshots"
RELEASES = ["torch2.6", "torch2.14"]


def unpickled(name="torch2.14-history"):
    return pickle.loads(gzip.decompress((SNAPSHOTS / f"{name}.pickle.gz").read_bytes()))


def saved(path, snapshot):
    path.write_bytes(pickle.dumps(snapshot))
    return path


@pytest.mark.parametrize("release", RELEASES)
def test_with_history(release):
    profile, counters = as_dict(SNAPSHOTS / f"{release}-history.pickle.gz"), unpickled(f"{release}-history")["counters"]
    device = profile["devices"]["cuda:0"]
    assert {name: device[name] for name in counters} == counters and len(profile["warnings"]) == 1
    assert (device["at_peak_older"], device["at_peak_unprofiled"]) == (0, 0)
    assert max(point[1] for point in device["timeline"]["points"]) == counters["peak"]
    weights, made, result = (line(profile, tag) for tag in ("WEIGHTS", "MAKE", "RESULT"))
    assert weights["memory"]["cuda:0"]["at_peak"] == 4 * 2**20 == counters["peak"] - made["memory"]["cuda:0"]["at_peak"]
    assert (result["function"], result["hits"], result["memory"]["cuda:0"]["peak"]) == ("Model.forward", None, None)
    assert line(profile, "FORWARD")["memory"]["cuda:0"]["net"] == 4096 == made["memory"]["cuda:0"]["live"]
    (error,) = profile["ooms"]
    assert (error["requested"], error["lineno"], error["fatal"]) == (2**42, made["lineno"], None)
    assert [holder["bytes"] for holder in error["holders"]] == [4 * 2**20, 4096]


@pytest.mark.parametrize("release", RELEASES)
def test_without_history_the_peak_is_unknown_and_not_zero(release):
    profile = as_dict(SNAPSHOTS / f"{release}-none.pickle.gz")
    device = profile["devices"]["cuda:0"]
    assert (device["peak"], device["peak_reserved"], device["end"]) == (None, None, 4 * 2**20 + 4096)
    memory = line(profile, "WEIGHTS")["memory"]["cuda:0"]
    assert {field: size for field, size in memory.items() if size is not None} == {"live": 4 * 2**20}
    assert "no history of cuda:0" in profile["warnings"][1]


def test_a_history_that_was_cut_short_says_so_wherever_it_was_cut(tmp_path):
    snapshot = unpickled()
    events, end = snapshot["device_traces"][0], snapshot["counters"]["end"]
    for cut in range(1, len(events) - 2):
        snapshot["device_traces"][0] = events[cut:]
        profile = as_dict(saved(tmp_path / "cut.pickle", snapshot))
        device = profile["devices"]["cuda:0"]
        assert end == device["end"] <= device["peak"] <= snapshot["counters"]["peak"] and device["at_peak_older"] >= 0
        assert "cut short" in profile["warnings"][1]


def test_an_old_snapshot_with_no_free_requested_and_a_bare_list_of_segments(tmp_path):
    snapshot = unpickled()
    snapshot["device_traces"][0] = [one for one in snapshot["device_traces"][0] if one["action"] != "free_requested"]
    assert as_dict(saved(tmp_path / "old", snapshot))["devices"]["cuda:0"]["peak"] == snapshot["counters"]["peak"]
    assert as_dict(saved(tmp_path / "list", snapshot["segments"]))["devices"]["cuda:0"]["end"] == 4 * 2**20 + 4096


def test_source_is_shown_only_if_it_is_the_source_that_ran(tmp_path):
    path = saved(tmp_path / "snapshot.pickle", unpickled())
    (tmp_path / "job.py").write_text("\n" * 7 + (SNAPSHOTS / "job.py").read_text())
    profile = as_dict(path)
    assert {one["source"] for one in profile["lines"]} == {""} and "job.py was not found" in profile["warnings"][-1]
    shutil.copy(SNAPSHOTS / "job.py", tmp_path)
    assert line(path, "MAKE")["function"] == "make"


@pytest.mark.parametrize("kind", ["history", "none"])
def test_every_report(kind, tmp_path, capsys):
    path, other = str(SNAPSHOTS / f"torch2.14-{kind}.pickle.gz"), str(SNAPSHOTS / "torch2.6-history.pickle.gz")
    for form in "text", "json", "csv", "html":
        assert main(["view", path, "--format", form, "-o", str(tmp_path / form)]) == 0
    for arguments in ["view", path, "--top", "3"], ["view", path, other], ["diff", path, other, "--format", "html"]:
        assert main([*arguments, "-o", str(tmp_path / "other")]) == 0
        assert "None" not in (tmp_path / "other").read_text()
    text = (tmp_path / "text").read_text()
    assert "# WEIGHTS" in text and " None" not in text and "caught" not in text
    assert load_stats(tmp_path / "json").to_dict() == json.loads((tmp_path / "json").read_text()) == as_dict(path)
    assert "WEIGHTS" in load_stats(path)._repr_html_()


def test_it_is_read_without_torch():
    code = "import sys; sys.modules['torch'] = None; from line_memprof.cli.main import main; main()"
    assert "cuda:0: peak" in python("-c", code, "view", SNAPSHOTS / "torch2.6-history.pickle.gz").stdout
    assert "did not change" in memprof("diff", *SNAPSHOTS.glob("*-history.pickle.gz")).stdout


def test_a_pickle_that_needs_code_runs_none(tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    message = refusal("view", saved(tmp_path / "hostile.pickle", {"segments": [Hostile()]}))
    assert "mkdir" in message and "Nothing in it was run" in message and not (tmp_path / "made").exists()


def test_other_and_oversized_files_are_refused(tmp_path):
    assert "nor one of torch's" in refusal("view", saved(tmp_path / "other", {"weights": [1.0]}))
    os.truncate(saved(tmp_path / "huge", {}), LARGEST_SNAPSHOT + 1)
    assert "too large: the limit is 2 GB" in refusal("view", tmp_path / "huge")


def test_a_damaged_snapshot_opens_or_is_refused_clearly(tmp_path):
    whole, rng, refused = pickle.dumps(unpickled()), random.Random(0), 0
    letters = sorted({*range(256)} - {*pickle.LONG_BINPUT})  # that one has Python's unpickler clear gigabytes first
    for _ in range(300):
        at = rng.randrange(2, len(whole))
        (tmp_path / "damaged").write_bytes(
            whole[:at] + rng.choice([b"", bytes([rng.choice(letters)]) + whole[at + 1 :]])
        )
        try:
            load_stats(tmp_path / "damaged")
        except ProfileFileError:
            refused += 1
    assert refused > 150


def expanding(kind):
    """A small file that would take gigabytes."""
    if kind == "bytes":
        return gzip.compress(b"\x80\x04") + gzip.compress(bytes(2**24)) * 180
    if kind == "events":
        event = {"action": "alloc", "addr": 512, "size": 512, "stream": 0, "frames": []}
        return pickle.dumps({"segments": [], "device_traces": [[event] * 1000] * 21_000})
    if kind == "dictionaries":
        return gzip.compress(b"\x80\x04](" + b"}" * 60_000_000 + b"e.", 1)
    if kind == "lists in a profile":
        return b'{"format":"line_memprof","lines":[' + b"[]," * 30_000_000 + b"[]]}"
    return gzip.compress(b"\x80\x04](") + gzip.compress(b"}NNNN" * 2**20) * 100  # within every limit but the process's


@pytest.mark.parametrize("kind", ["bytes", "events", "dictionaries", "lists in a profile", "memory"])
def test_a_file_that_expands_is_refused_as_too_large(tmp_path, kind):
    (tmp_path / "file").write_bytes(expanding(kind))
    cap = functools.partial(resource.setrlimit, resource.RLIMIT_AS, (500 * 10**6,) * 2)
    assert "is too large" in refusal("view", tmp_path / "file", preexec_fn=cap)
