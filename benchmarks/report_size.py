"""How long the HTML report of a large profile takes to write and to open: python benchmarks/report_size.py

It needs playwright and chromium, and no GPU. The source is the standard library's and the figures are made up, with
some on every line. Opening is timed from navigation to the first frame after the whole page has been drawn.
"""

from __future__ import annotations

import argparse
import json
import random
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import Any

from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
AFTER_NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
TIMELINE_POINTS = 4000
ROUNDS = 5


def made_up_profile(total: int, per_function: int, per_file: int) -> dict[str, Any]:
    rng = random.Random(0)
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    texts = [text for path in files for text in path.read_text(errors="replace").split("\n") if text.strip()]
    functions, lines, paths = [], [], []
    for start in range(0, total, per_function):
        source = [texts[at % len(texts)] for at in range(start, min(start + per_function, total))]
        first = start % per_file + 1
        home = {"file": f"/project/part{start // per_file}.py", "first_line": first, "compiled": False}
        functions.append(home | {"name": f"f{start}", "source_start": first, "source": source, "library": False})
        for lineno, text in enumerate(source, start=first):
            size = 512 * int(rng.paretovariate(0.8))
            memory = dict.fromkeys(("net", "allocated", "peak", "reserved", "at_peak", "live"), size) | {"freed": 0}
            place = {"file": home["file"], "function": f"f{start}", "lineno": lineno}
            lines.append(home | place | {"source": text.strip(), "hits": 1, "memory": {"cuda:0": memory}})
            parent = rng.randrange(len(paths)) if paths else None
            paths.append(place | {"parent": parent, "at_peak": {"cuda:0": size}, "live": {"cuda:0": size}})
    peak = sum(path["at_peak"]["cuda:0"] for path in paths)
    points = [[at, rng.randrange(peak) if at else peak, peak, at] for at in range(min(TIMELINE_POINTS, total))]
    places = [{key: path[key] for key in ("file", "function", "lineno")} for path in paths[: len(points)]]
    device = {"start": 0, "peak": peak, "end": peak, "peak_reserved": peak, "at_peak_older": 0, "at_peak_unprofiled": 0}
    return {
        **{"format": "line_memprof", "format_version": 1, "dry_run": True, "measured": True},
        **{"warnings": [], "ooms": [], "findings": [], "functions": functions, "lines": lines, "call_paths": paths},
        "devices": {"cuda:0": device | {"timeline": {"points": points, "places": places}}},
    }


def seconds_to_open(browser: Any, report: Path) -> tuple[float, float]:
    """By the clock, and in the page's own CPU time, which a busy machine disturbs less."""
    page = browser.new_page()
    (session := page.context.new_cdp_session(page)).send("Performance.enable")
    start = time.perf_counter()
    page.goto(report.as_uri())
    page.evaluate(AFTER_NEXT_FRAME)
    seconds = time.perf_counter() - start
    metrics = {one["name"]: one["value"] for one in session.send("Performance.getMetrics")["metrics"]}
    assert page.locator("#listing tr").count() and page.locator("#lines tbody tr").count()
    page.close()
    return seconds, metrics["ProcessTime"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=50_000)
    total = parser.parse_args().lines
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        print(f"{total:,} lines, Chromium {browser.version}")
        profile, report = Path(folder, "large.memprof"), Path(folder, "large.html")
        for name, shape in {"20 lines a function, 500 a file": (20, 500), "one function": (total, total)}.items():
            profile.write_text(json.dumps(made_up_profile(total, *shape)))
            start = time.perf_counter()
            subprocess.run([sys.executable, "-m", "line_memprof", "view", profile, "-o", report], check=True)
            writing = time.perf_counter() - start
            times, cpu_times = zip(*(seconds_to_open(browser, report) for _ in range(ROUNDS)), strict=True)
            print(
                f"{name}: {report.stat().st_size / 1e6:.1f} MB, written in {writing:.1f} s, "
                f"opens in {statistics.median(times):.2f} s (slowest of {ROUNDS}: {max(times):.2f} s), "
                f"using {statistics.median(cpu_times):.2f} s of CPU"
            )


if __name__ == "__main__":
    main()
