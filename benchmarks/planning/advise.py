"""Compares what `memprof advise` promises with a real H100, for the jobs in tight_jobs/.

python benchmarks/planning/advise.py predict   # no GPU: writes the advice to advise.json
python benchmarks/planning/advise.py measure   # on an idle H100: applies each patch to a new copy, and runs it
"""

from __future__ import annotations

import json
import math
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import forked

RESULTS = Path(__file__).with_suffix(".json")
JOBS = Path(__file__).with_name("tight_jobs")
CAPACITIES = {  # in GB. Each is too small for its job
    "own_blocks": 12,
    "eager_attention": 12,
    "distillation": 8,
    "resumed": 4.5,
    "trainer_evaluation": 3,
    "lora_8b": 23.6,
    "with_lightning": 4,
    "vision_ddp": 6,
}
CARD_BYTES = 78 * 10**9


def predict(name: str) -> dict[str, Any]:
    began, options = time.monotonic(), ["--all", "--format", "json", "--gpu-memory", f"{CAPACITIES[name]}GB"]
    command = [sys.executable, "-m", "line_memprof", "advise", *options, f"{name}.py"]
    advice = json.loads(subprocess.run(command, cwd=JOBS, stdout=subprocess.PIPE, check=True).stdout)
    return advice | {"seconds": round(time.monotonic() - began)}


def run_patched(name: str, patch: str, capacity: int | None = None) -> dict[str, Any] | None:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(JOBS / f"{name}.py", folder)
        subprocess.run(["patch", "-s", "-p1"], input=patch.encode(), cwd=folder, check=True)
        return forked.run([f"{name}.py"], folder, capacity)


def measure(name: str, advice: dict[str, Any]) -> None:
    """Runs that fit on the card together go side by side. Each process has an allocator of its own."""
    entries = {
        "as it is": advice["baseline"],
        **{one["name"]: one for one in advice["changes"]},
        "plan": advice["plan"],
    }
    at_once = max(CARD_BYTES // (max(one["peak_reserved"] for one in entries.values()) + 2 * 10**9), 1)
    with ProcessPoolExecutor(at_once) as pool:
        runs = {label: pool.submit(run_patched, name, one.get("patch", "")) for label, one in entries.items()}
        capacity = int(CAPACITIES[name] * 10**9)
        limited = [pool.submit(run_patched, name, patch, capacity) for patch in ("", advice["plan"]["patch"])]
    for label, entry in entries.items():
        if runs[label].exception() or not (real := runs[label].result()):
            print(f"{name:20}{label:26}failed")
            continue
        pairs = zip(real["result"], runs["as it is"].result()["result"], strict=False)
        drift = max(abs(new - old) / (abs(old) or 1) if math.isfinite(new) else math.inf for new, old in pairs)
        error, exact = entry["peak"] / real["peak"] - 1, " (unchanged)" * entry.get("exact", False)
        print(f"{name:20}{label:26}{real['peak'] / 1e9:7.3f} GB, promised {error:+.2%}; losses {drift:.0e}{exact}")
    before, after = ("runs" if one.result() else "out of memory" for one in limited)
    print(f"{name:20}in {CAPACITIES[name]} GB: {before} as it is; {after} with {' + '.join(advice['plan']['names'])}")


def main() -> None:
    if sys.argv[1:2] not in (["predict"], ["measure"]):
        sys.exit(__doc__)
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    if sys.argv[1] == "measure":
        forked.import_libraries()
    for name in sys.argv[2:] or CAPACITIES:
        if sys.argv[1] == "measure":
            measure(name, results[name])
        else:
            results[name] = predict(name)
            RESULTS.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
