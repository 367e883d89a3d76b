"""The page says what the terminal does, shows each thing once, and keeps the reader's choices."""

import json
import re
from pathlib import Path

import pytest
from browsing import column
from samples import saved
from support import memprof, write

from line_memprof import load_stats

JOB = """
    from blocks import *
    import helpers
    def step(x):
        return x @ x  # PRODUCT
    kept = []
    for _ in range(30):
        made = step(torch.empty(4096, 4096, device="cuda"))
        kept.append(made)  # APPENDS
        helpers.pad(kept)
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    root = tmp_path_factory.mktemp("job")
    write(root / "train.py", JOB)
    write(
        root / "helpers.py", "import torch\ndef pad(kept):\n    size = 9\n    return torch.ones(size, device='cuda')\n"
    )
    memprof("--dry-run", "train.py", cwd=root)
    return str(root / "train.py.memprof")


@pytest.fixture
def ranks(job, folder):
    def rank(number, run, started, peak=0):
        document = json.loads(Path(job).read_text())
        document["run"] |= {"id": run, "started": f"2026-01-0{started}T00:00:00+00:00"}
        document["devices"]["cuda:0"]["peak"] += peak
        return saved(f"job.rank{number}.memprof", document)

    return rank(0, "new", 2), rank(1, "new", 2, peak=512), rank(2, "old", 1, peak=2**30)


def test_an_earlier_runs_file_is_marked_and_not_opened_first(ranks, visit):
    page = visit("view", *ranks)
    assert page.title() == "job.rank1 - line_memprof" and page.locator("#earlier").count() == 0
    page.select_option("#profile", label="rank2 (from an earlier run)")
    assert page.title() == "job.rank2 - line_memprof" and page.is_visible("#earlier")


def test_switching_rank_keeps_the_selected_line(ranks, visit):
    page = visit("view", *ranks)
    page.click("#listing tr:has-text('# PRODUCT')")
    page.select_option("#profile", label="rank0")
    assert page.inner_text("#name") == "job.rank0" and "# PRODUCT" in page.inner_text("#listing tr[aria-current]")


def test_a_line_is_shown_once_and_its_two_figures_are_explained(job, visit):
    page = visit("view", job)
    assert page.locator("#listing tr:has-text('# PRODUCT')").count() == 1
    note = page.inner_text("#answer .apart")
    assert "cuBLAS workspaces" in note
    assert re.search(r"holds (.*)\.$", note)[1] in page.inner_text("#listing tr:has-text('# PRODUCT') .at_peak")


def test_choices_are_in_the_address_and_survive_a_visit_elsewhere(job, visit):
    def state():
        controls = [page.input_value(one) for one in ("#file", "#flame-moment", "#lines input")]
        drawn = (
            page.inner_text("#listing .function b"),
            page.locator("#frames button").first.get_attribute("aria-label"),
        )
        return controls, drawn, column(page, "lines", "Line"), page.get_attribute("#chart", "aria-valuemin")

    page = visit("view", job)
    usual = state()
    page.select_option("#file", index=1)
    page.select_option("#flame-moment", "live")
    page.locator("#lines input").press_sequentially("helpers")
    page.focus("#chart")
    page.keyboard.press("+")
    chosen, address = state(), page.url
    assert chosen[0][2] == "helpers" and all(one != other for one, other in zip(usual, chosen, strict=True))
    page.goto("data:text/html,elsewhere")
    page.go_back()
    assert state() == chosen
    page.goto("about:blank")
    page.goto(address)
    assert state() == chosen


def test_a_narrow_screen_shows_links_and_figures(job, visit):
    page = visit("view", job)
    page.set_viewport_size({"width": 400, "height": 800})
    for one in [*page.locator("#summary .where a").all(), page.locator("#lines td.at_peak").first]:
        box = one.bounding_box()
        assert 0 <= box["x"] <= box["x"] + box["width"] <= 400


def test_a_sections_link_moves_the_focus(job, visit):
    page = visit("view", job)
    page.click("nav a:has-text('Flame graph')")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.id") == "flame-all"


def test_the_filter_finds_a_line_that_allocates_nothing(job, visit):
    page = visit("view", job)
    page.fill("#lines input", "kept.append")
    assert column(page, "lines", "Line") == ["train.py:8"]


def test_it_leads_with_the_terminals_answer_in_the_chosen_unit(job, visit):
    page = visit("view", job, "-u", "MiB")
    assert [one.get_attribute("id") for one in page.locator("#summary > [id]").all()[:2]] == ["verdict", "findings"]
    assert "MiB" in page.inner_text("#verdict") and not re.search(r"\d [GM]B", page.inner_text("#summary"))


def test_a_notebook_sets_names_as_code(job):
    assert "<code>kept</code>" in (html := load_stats(job)._repr_html_()) and "`" not in html
