"""A real headless browser, and a profile to open in it. A test also fails on a console error or a request."""

import os
import shutil

import pytest
from support import memprof, write

from line_memprof.cli.main import main

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

PROGRAM = """
    from blocks import *
    import sys
    model = torch.nn.Sequential(torch.nn.Linear(1024, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 8)).cuda()

    def spike():
        return torch.empty(100 * U, dtype=torch.uint8, device="cuda")  # SPIKE

    def step(kept):
        model(torch.empty(256, 1024, device="cuda")).sum().backward()
        kept.append(torch.empty(2 * U, dtype=torch.uint8, device="cuda"))  # LEAK

    kept = []
    other = torch.empty(3 * U, dtype=torch.uint8, device="cuda:1")  # OTHER
    for index in range(40):
        step(kept)
        if index == 20:
            spike()  # CALL
    torch.empty(2**40, device="cuda")  # OOM
"""


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    write(folder / "train.py", PROGRAM)
    memprof("--dry-run", "--gpu-count", "2", "--explain", "train.py", cwd=folder, status=1)
    return str(folder / "train.py.memprof")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    firefox = os.environ.get("TEST_IN_FIREFOX")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (firefox or chromium):
        pytest.skip("needs chromium on PATH (apt-get install chromium)")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LD_")}  # no pretend GPU
    with playwright.sync_playwright() as driver:
        if firefox:
            yield driver.firefox.launch(channel="moz-firefox", executable_path=firefox, env=environment)
        else:
            yield driver.chromium.launch(executable_path=chromium, args=QUIET, env=environment)


@pytest.fixture
def visit(browser, folder):
    """Opens what a `memprof` command writes, or with no command the page that is there."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(10_000)
    address, problems = (folder / "page.html").as_uri(), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.on("request", lambda request: request.url.startswith((address, "data:")) or problems.append(request.url))

    def open_page(*command):
        assert not command or main([*command, "-o", "page.html"]) == 0
        page.goto("about:blank")
        page.goto(address)
        return page

    yield open_page
    page.close()
    assert problems == []
