"""`memprof diff` shows the edit first, and does not call work that was not done a saving."""

import json
from pathlib import Path

import pytest
from support import memprof, write

from line_memprof.cli.main import main

JOB = """
    from blocks import *
    import sys, settings
    KIND = "eager"
    first = block(settings.BATCH)
    if "crash" in sys.argv:
        torch.empty(2**40, device="cuda")
    if "short" not in sys.argv:
        second = block(32)
"""
TOKEN = "made_up_0123456789_abcdefghij"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")

    def run(name, *arguments, batch=8, kind="eager", status=0):
        write(root / name / "train.py", JOB.replace("eager", kind))
        write(root / name / "settings.py", f"BATCH = {batch}\nTOKEN = '{TOKEN}'\n")
        memprof("train.py", *arguments, cwd=root / name, status=status)
        return str(root / name / "train.py.memprof")

    return {
        "base": run("base"),
        "edited": run("edited", batch=16, kind="sdpa"),
        "crashed": run("crashed", "crash", status=1),
        "short": run("short", "short"),
    }


@pytest.fixture
def diff(runs, capsys):
    def text(old, new, *options):
        assert main(["diff", runs[old], runs[new], *options]) == 0
        return capsys.readouterr().out

    return text


def test_edits_that_allocate_nothing_come_first(runs, diff, visit):
    edits = diff("base", "edited").partition("the peak grew")[0]
    assert all(one in edits for one in ("- BATCH = 8", "+ BATCH = 16", '- KIND = "eager"', '+ KIND = "sdpa"'))
    assert [one["lineno"] for one in json.loads(diff("base", "edited", "--format", "json"))["edits"]] == [1, 3]

    page = visit("diff", runs["base"], runs["edited"])
    assert page.locator("#edits code.added").all_inner_texts() == ["BATCH = 16", 'KIND = "sdpa"']
    assert page.locator("#edits").bounding_box()["y"] < page.locator(".verdict").bounding_box()["y"]


def test_a_key_in_a_file_of_settings_is_not_saved(runs):
    saved = Path(runs["base"]).read_text()
    assert "BATCH = 8" in saved and TOKEN not in saved


@pytest.mark.parametrize(("run", "warning"), [("crashed", "ran out of memory"), ("short", "different branches")])
def test_work_that_was_not_done_is_no_saving(run, warning, runs, diff, visit):
    text = diff("base", run)
    assert warning in text and "train.py:8 (not run)" in text and "(removed)" not in text

    page = visit("diff", runs["base"], runs[run])
    assert warning in " ".join(page.locator(".notice").all_inner_texts()) and "(not run)" in page.inner_text("main")
    assert page.locator(".big.less").count() == 0


def test_a_run_that_was_cut_short_cannot_be_compared(diff):
    assert "cannot be compared, since the new run ran out of memory" in diff("base", "crashed")
    assert "cannot be compared, since the old run ran out of memory" in diff("crashed", "base")
