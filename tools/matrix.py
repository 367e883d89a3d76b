"""Runs the suite on each Python and torch, and writes how that went into the manual. `make matrix` runs it.

python tools/matrix.py 3.12:2.11.0 3.14:latest
"""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "performance.md"
HEADING = "| Python | torch | Device | Passed | Failed | Skipped |\n|---|---|---|---|---|---|\n"
_DESCRIBE = (
    "import torch; print(torch.__version__, torch.cuda.get_device_name() if torch.cuda.is_available() else 'dry run')"
)


def run(python: str, torch: str) -> tuple[list[str], bool]:
    """A row of the table, and whether all passed."""
    venv, wanted = f".venv-{python}-{torch}", "torch" if torch == "latest" else f"torch=={torch}"
    with tempfile.NamedTemporaryFile(suffix=".xml") as results:
        settings = [f"PYTHON=python{python}", f"VENV={venv}", f"TORCH={wanted}", f"OPTIONS=--junitxml={results.name}"]
        status = subprocess.run(["make", "test", *settings], cwd=ROOT).returncode
        if not Path(results.name).stat().st_size:
            sys.exit(f"The suite did not run on Python {python} with {wanted}. See the output above.")
        suite = ElementTree.parse(results.name).getroot()[0]
    total, failed, errors, skipped = (int(suite.attrib[key]) for key in ("tests", "failures", "errors", "skipped"))
    described = subprocess.check_output([ROOT / venv / "bin/python", "-c", _DESCRIBE], text=True).strip().split(" ", 1)
    return [python, *described, *map(str, (total - failed - errors - skipped, failed + errors, skipped))], not status


def add_to_manual(row: list[str]) -> None:
    """It takes the place of any row for the same Python and kind of device."""
    before, _, rest = PAGE.read_text().partition(HEADING)
    table, _, after = rest.partition("\n\n") if rest.startswith("|") else ("", "", rest.removeprefix("\n"))
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()]
    rows = [*(old for old in rows if (old[0], old[2]) != (row[0], row[2])), row]
    rows.sort(key=lambda one: [int(number) for number in re.findall(r"\d+", one[0] + " " + one[1])])
    PAGE.write_text(before + HEADING + "".join(f"| {' | '.join(one)} |\n" for one in rows) + "\n" + after)


if __name__ == "__main__":
    failures = []
    for pair in sys.argv[1:]:
        row, has_passed = run(*pair.split(":"))
        add_to_manual(row)
        failures += [pair] * (not has_passed)
    sys.exit(f"Failed: {' '.join(failures)}" if failures else 0)
