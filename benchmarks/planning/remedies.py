"""Checks each edit that `memprof advise --all` offers for the jobs in remedy_jobs/: its peak, cost and results.

python benchmarks/planning/remedies.py predict [JOB...] # no GPU: writes the advice to remedies.json
python benchmarks/planning/remedies.py values [JOB...]  # on the CPU, where the jobs are small: compares their results
python benchmarks/planning/remedies.py measure [JOB...] # on an idle H100: also peaks and times of a step
"""

from __future__ import annotations

import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import forked
import lora_1_5b

RESULTS = Path(__file__).with_suffix(".json")
JOBS = Path(__file__).with_name("remedy_jobs")
_GPU_ONLY = ("liger", "bitsandbytes", "BitsAndBytes", "cpu_offload", "autocast", "expandable_segments")
_SAME_TIME = 0.05


def prepare(folder: Path, *, is_small: bool) -> None:
    shutil.copytree(JOBS, folder, dirs_exist_ok=True)
    small = {"vocab_size": 2000, "hidden_size": 96, "intermediate_size": 128, "num_hidden_layers": 2}
    sizes = lora_1_5b.SIZES | (small if is_small else {"num_hidden_layers": 8})
    lora_1_5b.write_model(folder / "model", sizes, has_values=True)


def predict(name: str, folder: Path) -> dict[str, Any]:
    command = [sys.executable, "-m", "line_memprof", "advise", "--all", "--format=json", "--gpu=H100", name]
    return json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)


def run_patched(name: str, folder: Path, patch: str) -> dict[str, Any]:
    shutil.copy(JOBS / name, folder)
    subprocess.run(["patch", "-s", "-p1"], input=patch.encode(), cwd=folder, check=True)
    return forked.run([name], str(folder))


def measure(name: str, folder: Path, advice: dict[str, Any], *, has_gpu: bool) -> None:
    before, times = run_patched(name, folder, ""), [(0.0, 0.0)]
    if has_gpu:
        print(f"{name:18}{'as it is':26}peak {advice['baseline']['peak'] / before['peak'] - 1:+.2%}")
    for change in advice["changes"]:
        if not has_gpu and any(word in change["patch"] for word in _GPU_ONLY):
            continue
        after = run_patched(name, folder, change["patch"])
        scale = max(map(abs, before["result"]))
        drift = max(abs(new - old) / scale for new, old in zip(after["result"], before["result"], strict=True))
        text = f"results {drift:.0e}{' (unchanged)' * change['exact']}"
        if has_gpu:
            text = f"peak {change['peak'] / after['peak'] - 1:+.2%} of {after['peak'] / 1e9:5.2f} GB; {text}"
        if has_gpu and before["step"]:
            times.append((change["extra_time"], after["step"] / before["step"] - 1))
            text += "; time {:+.0%}, really {:+.0%}".format(*times[-1])
        print(f"{name:18}{change['name']:26}{text}", flush=True)
    pairs = [(one, other) for one, other in itertools.combinations(times, 2) if abs(one[1] - other[1]) > _SAME_TIME]
    right = sum((one[0] - other[0]) * (one[1] - other[1]) > 0 for one, other in pairs)
    print(f"{name:18}{right} of {len(pairs)} pairs are in the right order\n" * bool(pairs), end="")


def main(mode: str, *only: str) -> None:
    names = only or sorted(path.name for path in JOBS.glob("*.py"))
    saved = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    if mode != "measure":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        forked.call(prepare, folder, is_small=mode == "values")
        if mode == "predict":
            with ThreadPoolExecutor(max(len(os.sched_getaffinity(0)) // 3, 1)) as pool:
                saved |= zip(names, pool.map(lambda name: predict(name, folder), names), strict=True)
            RESULTS.write_text(json.dumps(saved, indent=1) + "\n")
            return
        forked.import_libraries()
        for name in names:
            measure(name, folder, saved[name], has_gpu=mode == "measure")


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:2] in (["predict"], ["values"], ["measure"]) else sys.exit(__doc__)
