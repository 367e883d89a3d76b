"""Compares `memprof fit` with a real H100, for the jobs of sized_jobs.py.

python benchmarks/planning/fit.py predict   # no GPU: writes the answers to fit.json
python benchmarks/planning/fit.py measure   # on an idle H100: adds the true largest values
"""

from __future__ import annotations

import json
import subprocess
import sys
import time
from pathlib import Path

import forked

RESULTS = Path(__file__).with_suffix(".json")
JOBS = Path(__file__).with_name("sized_jobs.py")
NAMES = ("lora_8b_batch", "eager_attention_length", "resnet50_batch", "t5_batch", "mistral_generation_batch")


def predict(name: str) -> dict[str, float]:
    began = time.monotonic()
    command = [sys.executable, "-m", "line_memprof", "fit", "--format", "json", str(JOBS), name, "{}"]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    runs = len(found["trials"]) + bool(found["expandable_segments"])
    return {"answer": found["answer"], "runs": runs, "seconds": round(time.monotonic() - began)}


def measure(name: str, answer: int) -> dict[str, int]:
    """Goes from the answer in steps of 1%, until the outcome changes."""

    def runs(size: int) -> bool:
        return forked.run([str(JOBS), name, str(size)]) is not None

    answer_runs = runs(answer)
    step = max(answer // 100, 1) * (1 if answer_runs else -1)
    size = answer
    while runs(size + step) == answer_runs:
        size += step
    return {"largest": min(size, size + step), "fails": max(size, size + step)}


def main() -> None:
    if sys.argv[1:2] not in (["predict"], ["measure"]):
        sys.exit(__doc__)
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    if sys.argv[1] == "measure":
        forked.import_libraries()
    for name in sys.argv[2:] or NAMES:
        found = predict(name) if sys.argv[1] == "predict" else results[name] | measure(name, results[name]["answer"])
        print(name, found, flush=True)
        results[name] = found
        RESULTS.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
