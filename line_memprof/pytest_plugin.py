"""`@pytest.mark.cuda_memory_limit("2 GB")` and `pytest --memprof`.

pytest loads this into every run, so the profiler is imported only for a test that is to be measured.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from line_memprof.budgets import Usage

MARKER = "cuda_memory_limit"
_USAGE: pytest.StashKey[Usage] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("line_memprof").addoption(
        "--memprof", action="store_true", help="list how far each test raises CUDA memory"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f'{MARKER}(size): fail if CUDA memory on a device rises by more than size, such as "2 GB"'
    )


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    marker = item.get_closest_marker(MARKER)
    if marker is None and not item.config.getoption("memprof"):
        return (yield)

    from line_memprof.budgets import Measurement

    measurement = Measurement(_limit_of(marker) if marker else None)
    try:
        with measurement:
            result = yield
    finally:
        item.stash[_USAGE] = measurement.usage()
    if complaint := measurement.complaint():
        pytest.fail(complaint, pytrace=False)
    return result


def _limit_of(marker: pytest.Mark) -> int:
    from line_memprof.sizes import parse_size

    sizes = [*marker.args, *marker.kwargs.values()]
    problem = f'It takes one size, as in @pytest.mark.{MARKER}("2 GB").'
    if len(sizes) == 1 and marker.kwargs.keys() <= {"size"}:
        try:
            return parse_size(sizes[0])
        except ValueError as error:
            problem = str(error)
    pytest.fail(f"Bad {MARKER}. {problem}", pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    report = yield
    if call.when == "call" and _USAGE in item.stash and not (report.skipped and not hasattr(report, "wasxfail")):
        report.memprof = item.stash[_USAGE]  # plain data on a report is all that leaves an xdist worker
    return report


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if not config.getoption("memprof"):
        return
    from line_memprof.budgets import listing

    reports = [report for group in terminalreporter.stats.values() for report in group if hasattr(report, "memprof")]
    terminalreporter.section("CUDA memory")
    terminalreporter.write(listing([(report.nodeid, report.memprof) for report in reports]))
