"""Times `memprof advise` and `fit`'s search, each against one three-step dry run of the same job.

python benchmarks/planning/speed.py [JOB...]   # no GPU, on idle cores
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import advise
import fit


def seconds_for(*arguments: str) -> float:
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "line_memprof", *arguments], cwd=advise.JOBS, capture_output=True, check=True)
    return time.monotonic() - began


def compare(name: str, dry_run: list[str], planning: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        usual = min(seconds_for("--dry-run", "--steps=3", "-o", str(Path(folder, "saved")), *dry_run) for _ in range(2))
    print(
        f"{name:26}a dry run takes {usual:3.0f} s, and {planning[0]} {seconds_for(*planning) / usual:.1f}x that",
        flush=True,
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or [*advise.CAPACITIES, *fit.NAMES]:
        if name in advise.CAPACITIES:
            compare(name, [f"{name}.py"], ["advise", f"--gpu-memory={advise.CAPACITIES[name]}GB", f"{name}.py"])
        else:
            answer = json.loads(fit.RESULTS.read_text())[name]["answer"]
            compare(name, [str(fit.JOBS), name, str(answer)], ["fit", str(fit.JOBS), name, "{}"])
