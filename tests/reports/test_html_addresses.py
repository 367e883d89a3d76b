"""Reloading, bookmarks and Back return to the same place, and a link goes where it says."""

import json

import pytest
from browsing import column, current
from samples import sample, saved
from support import U, memprof, write

from line_memprof.sizes import readable

JOB = """
    from blocks import *
    import store
    model = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.ReLU()).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(12):
        model(torch.empty(256, 1024, device="cuda")).sum().backward()
        optimizer.step()
        made = block(2)  # MADE
        store.remember(made)
    try:
        torch.empty(2**40, device="cuda:1")  # FAILS
    except torch.OutOfMemoryError:
        pass
"""
STORE = """
    KEPT = []
    def remember(value):
        KEPT.append(value)  # STORED
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    root = tmp_path_factory.mktemp("job")
    write(root / "train.py", JOB)
    write(root / "store.py", STORE)
    memprof("--dry-run", "--gpu-count", "2", "train.py", cwd=root)
    return str(root / "train.py.memprof")


@pytest.fixture
def ranks(folder):
    worst = sample()
    worst["devices"]["cuda:0"]["peak"] = 10**9
    next(one for one in worst["lines"] if one["source"].endswith("# A"))["memory"]["cuda:0"]["at_peak"] += U
    return saved("job.rank0.memprof", sample()), saved("job.rank1.memprof", worst)


def shows(page, selector, value):
    page.wait_for_function("([one, value]) => document.querySelector(one).value === value", arg=[selector, value])
    return True


def test_a_chosen_rank_stays(ranks, visit):
    page = visit("view", *ranks)
    page.select_option("#profile", label="rank0")
    page.reload()
    assert page.inner_text("#name") == "job.rank0"
    page.click("nav a:text-is('Timeline')")
    bookmark = page.url
    page.goto("about:blank")
    page.goto(bookmark)
    assert page.inner_text("#name") == "job.rank0"


def test_back_undoes_a_choice(ranks, real, visit):
    page = visit("view", *ranks)
    page.select_option("#profile", label="rank0")
    page.click("#answer .holder b")
    page.evaluate("history.back()")
    page.wait_for_function("() => !location.hash.includes('line=')")
    assert shows(page, "#profile", "0")
    page.evaluate("history.back()")
    assert shows(page, "#profile", "1")

    page = visit("view", real)
    page.select_option("#device", "cuda:1")
    page.click("nav a:text-is('Flame graph')")
    page.reload()
    assert page.inner_text("#answer .big") == readable(3 * U)


def test_back_returns_to_the_table_and_its_focus(real, visit):
    page = visit("view", real)
    page.click("#answer .holder b")
    row = page.locator("#lines tr", has_text="# LEAK").locator("a")
    row.click()
    assert current(page) == "LEAK"
    page.evaluate("history.back()")
    page.wait_for_selector("#lines a:focus")
    assert page.inner_text("a:focus") == row.inner_text() and 0 < row.bounding_box()["y"] < 800


def moved_down(document, count):
    """As if lines had been added at the top of the file."""
    keys = ("lineno", "first_line", "source_start")

    def shifted(record):
        return {key: value + count if key in keys and value else value for key, value in record.items()}

    return json.loads(json.dumps(document), object_hook=shifted)


def test_a_bookmark_follows_its_code_or_says_that_it_is_gone(visit):
    page = visit("view", saved("job", sample()))
    page.locator("#lines tr", has_text="# B").locator("a").click()
    bookmark = page.url

    def reopened(document):
        visit("view", saved("job", document)).goto("about:blank")
        page.goto(bookmark)

    reopened(moved_down(sample(), 2))
    assert current(page) == "B" and not page.is_visible("#lost")
    reopened(json.loads(json.dumps(sample()).replace("make(12)", "make(13)")))
    assert "train.py:9, which has changed" in page.inner_text("#lost")
    assert page.locator("#listing tr[aria-current]").count() == 0


def test_a_finding_leads_to_the_line_in_a_helper_that_stores(job, visit):
    page = visit("view", job)
    links = page.locator(".finding:has-text('growth') a:has-text('store.py:3')")
    assert links.count() > 0
    for link in links.all():
        link.click()
        assert current(page) == "STORED"


def test_another_device_s_failing_line_switches_to_that_device(job, visit):
    page = visit("view", job)
    assert page.input_value("#device") == "cuda:0"
    page.click(".culprit .main a")
    assert current(page) == "FAILS" and "on cuda:1, and ran out of memory" in page.inner_text(".detail")
    assert page.input_value("#device") == "cuda:1"


@pytest.mark.parametrize("width", [400, 700])
def test_a_narrow_window_shows_the_code_and_its_number(width, real, visit):
    page = visit("view", real)
    page.set_viewport_size({"width": width, "height": 800})
    page.click("#answer .holder b")
    number, code = (page.locator(f"tr[aria-current] {one}").bounding_box() for one in (".lineno", "code"))
    assert 0 <= number["x"] < code["x"] < width - 150


def test_lines_that_differ_lead_to_the_rank_that_is_highest(ranks, visit):
    page = visit("view", *ranks)
    page.select_option("#profile", label="rank0")
    assert column(page, "differences", "Gap") == [readable(U)]
    page.click("#differences a")
    assert current(page) == "A" and page.inner_text("#name") == "job.rank1"


def test_a_module_leads_to_its_line(real, visit):
    page = visit("view", real)
    page.click("#modules a")
    assert "model(torch.empty(256" in current(page)


def test_phases_shade_the_timeline(job, visit):
    page = visit("view", job)
    assert page.inner_text("#phases").split() == ["setup", "forward", "backward", "optimizer"]
    assert page.locator("#chart .band").count() == 4
