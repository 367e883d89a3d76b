"""The pages, in a real browser."""

import json
import pty
import subprocess
import sys

import pytest
from browsing import column, current
from samples import SAVED, many_lines, out_of_memory, sample, saved, totals_only, with_source
from support import U, line, python

from line_memprof import Profile, load_stats
from line_memprof.sizes import readable

BARRED = ("net", "peak", "at_peak")


def test_it_opens_on_the_answer(real, visit):
    page, document = visit("view", real), load_stats(real).document
    assert page.inner_text("#answer .big") == readable(document["devices"]["cuda:0"]["peak"])
    owner = page.locator("#answer .holder").first.inner_text()
    assert readable(100 * U) in owner and "# SPIKE" in owner
    assert "Out of memory on cuda:0" in page.inner_text(".oom") and "# OOM" in page.inner_text(".culprit")
    assert document["findings"][0]["message"].replace("`", "") in page.inner_text("#findings")
    assert "parameter" in page.inner_text("#answer") and "DRY RUN" in page.inner_text("#summary .notice")
    assert page.is_visible("#dry-run") and page.locator("#findings").bounding_box()["y"] < 700


@pytest.mark.parametrize(
    ("selector", "tag"),
    [
        ("#answer .holder b", "SPIKE"),
        ("#answer .holder .where a", "CALL"),
        (".culprit", "OOM"),
        (".oom .holder", "LEAK"),
        (".finding:has-text('growth')", "LEAK"),
        ("#frames button[aria-label^='spike:']", "SPIKE"),
        ("#frames button[aria-label^='train.py:17,']", "CALL"),
        ("#functions a:text-is('step')", "LEAK"),
        ("#lines a", "SPIKE"),
    ],
)
def test_a_click_goes_to_the_line(selector, tag, real, visit):
    page = visit("view", real)
    page.locator(selector).first.click()
    assert current(page) == tag


def test_the_timeline(real, visit):
    page = visit("view", real)
    page.locator("#chart").scroll_into_view_if_needed()
    summit = page.locator("circle.summit").bounding_box()
    x, y = summit["x"] + summit["width"] / 2, summit["y"] + 60
    page.mouse.move(x - 100, y)
    page.mouse.down()
    page.mouse.move(x + 200, y)
    page.mouse.up()
    low, high = (int(page.get_attribute("#chart", f"aria-value{end}")) for end in ("min", "max"))
    points = load_stats(real).document["devices"]["cuda:0"]["timeline"]["points"]
    assert points[0][0] < low < high < points[-1][0]
    page.click("#timeline-reset")
    summit = page.locator("circle.summit").bounding_box()  # the click may have scrolled
    y = summit["y"] + 60
    page.mouse.move(x, y)
    assert page.inner_text("#answer .big") in page.inner_text("#tip")
    page.mouse.click(x, y)
    assert current(page) == "SPIKE" and not page.is_visible("#tip")
    page.evaluate("history.back()")
    page.wait_for_function("() => !location.hash")
    page.locator("circle.summit").evaluate("() => new Promise(requestAnimationFrame)")
    assert page.locator("circle.summit").bounding_box()["y"] == pytest.approx(summit["y"], abs=2)


def test_the_flame_graph_is_to_scale_and_zooms(real, visit):
    page, peak = visit("view", real), load_stats(real).document["devices"]["cuda:0"]["peak"]
    spike = page.locator("#frames button[aria-label^='spike:']")

    def share():
        return spike.bounding_box()["width"] / page.locator("#frames").bounding_box()["width"]

    assert share() == pytest.approx(100 * U / peak, abs=0.002)
    spike.click(modifiers=["Shift"])
    assert share() == pytest.approx(1)
    page.select_option("#flame-moment", "live")
    assert spike.count() == 0 and page.locator("#frames button[aria-label^='step:']").count()


def test_the_keyboard_reaches_everything(real, visit):
    page = visit("view", real)

    def tab_to(selector):
        for _ in range(80):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab does not reach {selector}")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    tab_to("#chart")
    press("Home", "ArrowRight", "p", "+", "Enter")
    assert current(page) == "SPIKE"
    press("ArrowDown", "ArrowDown", "ArrowDown")
    assert current(page) == "LEAK"
    tab_to("#functions th button")
    press("Enter")
    assert column(page, "functions", "Function") == ["<module>", "spike", "step"]
    page = visit()
    tab_to("#frames button")
    press("ArrowDown", "ArrowRight", "ArrowLeft", "Enter")
    assert current(page) == "CALL"


def test_a_line_shows_its_figures_and_tensors(real, visit):
    page = visit("view", real)
    row = page.locator("#listing tr[data-line]", has_text="# LEAK")
    memory = line(real, "LEAK")["memory"]["cuda:0"]
    assert row.locator("td").all_inner_texts()[:5] == ["40", *(readable(memory[one]) for one in BARRED), "10"]
    assert row.locator(".bar").count() == 3 and row.locator(".t-s").inner_text() == '"cuda"'
    row.click()
    assert f"uint8[{2 * U}]" in page.inner_text(".detail") and "growth" in page.inner_text(".detail").lower()


def test_tables_sort_and_filter(real, visit):
    page = visit("view", real)
    assert column(page, "functions", "Function")[0] == "spike"
    page.click("#functions th button:text-is('Live')")
    assert column(page, "functions", "Function")[0] == "step"
    page.click("#functions th button:text-is('Live')")
    assert column(page, "functions", "Function")[0] == "spike"
    page.fill("#modules input", "linear")
    assert column(page, "modules", "Type") == ["Linear"] * 2 and column(page, "modules", "Calls") == ["40"] * 2


def test_devices_and_addresses(real, visit):
    page = visit("view", real)
    page.select_option("#device", "cuda:1")
    assert page.inner_text("#answer .big") == readable(3 * U)
    page.click("#answer .holder")
    page.reload()
    assert page.input_value("#device") == "cuda:1" and current(page) == "OTHER"


def test_ranks(visit):
    worst = json.loads(json.dumps(sample()).replace("cuda:0", "cuda:1"))
    worst["devices"]["cuda:1"]["peak"] = 10**9
    page = visit("view", saved("job.rank0.memprof", sample()), saved("job.rank1.memprof", worst))
    assert (page.inner_text("#answer .big"), page.inner_text("#name")) == ("1.00 GB", "job.rank1")
    page.select_option("#profile", label="rank0")
    assert page.inner_text("#answer .big") == "21.0 MB"
    page.click("#overview button:has-text('rank1')")
    assert page.inner_text("#answer .caption") == "Peak allocated on cuda:1"


def test_light_and_dark(visit):
    page = visit("view", saved("a", sample()))

    def brightness():
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0])

    assert brightness() > 200
    if page.context.browser.browser_type.name == "chromium":  # Firefox's driver cannot set the system's choice
        page.emulate_media(color_scheme="dark")
        assert brightness() < 50
        page.click("#theme")
        assert brightness() > 200
    page.click("#theme")
    page.emulate_media(color_scheme="light")
    page.reload()
    assert brightness() < 50


def test_a_phone_needs_no_sideways_scrolling(real, visit):
    page = visit("view", real)
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


HOSTILE = "</script><!--<img src=x onerror=console.log(1)>{{ 7 * 7 }}&amp;\u202e重"
SHOWN = HOSTILE.replace("\u202e", r"\u202e")


def test_text_stays_text(visit, folder):
    document = with_source(out_of_memory(), "A", HOSTILE) | {"warnings": [HOSTILE]}
    place = {"file": "/project/train.py", "function": "make", "lineno": 5}
    document["findings"] = [{**place, "kind": HOSTILE, "device": "cuda:0", "bytes": 1, "message": HOSTILE}]
    quoted = json.dumps(HOSTILE)[1:-1]
    document = json.loads(json.dumps(document).replace("train.py", quoted).replace('"make"', f'"{quoted}"'))
    path = saved("<b>.memprof", document)

    page = visit("view", path)
    page.click("#answer .holder")
    for part in ("#listing tr[aria-current]", "#findings", ".oom", "#functions", "#summary", ".detail"):
        assert SHOWN in page.inner_text(part)
    assert page.inner_text("h1") == "<b>" and page.locator("img").count() == 0

    page = visit("diff", saved("old", sample()), path)
    assert SHOWN in "".join(page.locator("td code").all_inner_texts()) and page.locator("img").count() == 0
    (folder / "page.html").write_text(Profile(document)._repr_html_())
    assert SHOWN in visit().inner_text("body") and page.locator("img[src=x]").count() == 0


def test_unknown_is_never_zero(visit):
    page = visit("view", saved("totals", totals_only()))
    assert page.inner_text("#answer .big") == "unknown" and "cudaMallocAsync" in page.inner_text("#summary")
    assert column(page, "functions", "Peak") == ["?"] * 3 and not page.is_visible("#flame")
    page.click("#answer .holder")
    assert current(page) == "A"

    nothing = sample() | {"measured": False, "devices": {}, "call_paths": [], "warnings": ["No compiler."]}
    nothing["lines"] = [{**one, "memory": {}} for one in nothing["lines"]]
    page = visit("view", saved("nothing", nothing))
    assert "Memory was not measured" in page.inner_text("#summary") and "No compiler." in page.inner_text("#summary")
    assert column(page, "functions", "Mem") == ["?"] * 3
    empty = nothing | {"measured": True, "lines": [], "functions": []}
    assert "No CUDA" in visit("view", saved("empty", empty)).inner_text("#summary")


def test_filters_and_units(real, visit):
    page = visit("view", real, "--function", "step", "-u", "MiB")
    assert column(page, "functions", "Function") == ["step"] and column(page, "functions", "Live")[0].endswith(" MiB")
    assert "Filtered by --function step" in page.inner_text("#summary")
    assert all(one == "0" or one.endswith(" MiB") for one in page.locator("#chart .level").all_text_contents())
    page.click("#frames button[aria-label^='spike:']")  # it has no source here, so it zooms
    assert page.locator("#listing tr[aria-current]").count() == 0


def test_a_long_file_is_drawn_in_part(visit):
    page = visit("view", saved("big", many_lines(functions=1, length=3000)))
    assert page.locator("#listing tr").count() < 600
    page.fill("#lines input", "x7 =")
    page.click("#lines a")
    assert current(page).endswith("x7 = make(7)")
    page.click("#listing > button")
    assert "x700 =" in page.inner_text("#listing")
    page.fill("#lines input", "")
    page.click("#lines .rows > button")
    assert page.locator("#lines tbody tr").count() == 212


def test_the_diff_page(real, visit):
    page = visit("diff", saved("old", sample()), real)
    assert "the peak grew" in page.inner_text(".verdict") and page.locator("polygon.new").count() == 2
    assert f"+{readable(100 * U)}" in page.locator("tr", has_text="# SPIKE").first.inner_text()


def test_the_notebook_table_draws(real, visit, folder):
    (folder / "page.html").write_text(load_stats(real)._repr_html_())
    page = visit()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True, True]
    assert "Out of memory" in page.inner_text("body") and "Growth" in page.inner_text("body")
    assert "(Linear) on cuda:0" in page.inner_text("body")


def test_a_page_goes_to_a_pipe_and_not_to_a_terminal():
    command = ["-m", "line_memprof", "view", SAVED / "format1.memprof", "--format", "html"]
    assert python(*command).stdout.startswith("<!DOCTYPE html>")
    result = subprocess.run([sys.executable, *command], stdout=pty.openpty()[1], stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2 and "-o report.html" in result.stderr


@pytest.mark.parametrize("command", [["view"], ["diff", SAVED / "format1.memprof"]])
def test_text_needs_no_templates(command):
    check = "import sys; from line_memprof.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    modules = python("-c", check, *command, SAVED / "format1.memprof").stdout.splitlines()[-1].split()
    assert "line_memprof.reports.text" in modules and not {"jinja2", "pygments", "torch"} & set(modules)


@pytest.mark.parametrize("kind", ["history", "none"])
def test_a_snapshot_shows_what_it_lacks_as_unknown(kind, visit):
    page = visit("view", str(SAVED / f"snapshots/torch2.6-{kind}.pickle.gz"))
    assert "# WEIGHTS" in page.inner_text("#answer") and "caught" not in page.inner_text("#summary")
    assert set(column(page, "lines", "Hits")) == {"?"}
    assert page.locator(".oom").count() == (kind == "history")
