"""Compares `memprof fit` on `vllm serve` with what a real H100 gave. It needs vLLM 0.19.0, and no GPU.

python benchmarks/serving/compare.py [ROW...]

The real figures were measured and published by the llm-d project, in accuracy/accuracy_report.md of
llm-d-incubation/llm-d-planner. For tensor parallelism it gives the parts, and the cache is what they leave.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import models

GIB = 2**30
SHARE = 0.95
BUDGET = SHARE * 85_017_493_504 / GIB


class Row(NamedTuple):
    sizes: dict[str, Any]
    options: str
    weights: float  # these two are in GiB, for each GPU
    cache: float


ROWS = {
    "llama": Row(models.LLAMA_8B, "", 14.99, 58.11),
    "llama_float32": Row(models.LLAMA_8B, "--dtype float32", 29.98, 42.80),
    "llama_fp8_cache": Row(models.LLAMA_8B, "--kv-cache-dtype fp8", 14.99, 58.11),
    "llama_fp8": Row(models.LLAMA_8B, "--quantization fp8", 8.49, 64.61),
    "qwen": Row(models.QWEN_7B, "", 14.25, 58.53),
    "llama_2_gpus": Row(models.LLAMA_8B, "--tensor-parallel-size 2", 7.51, BUDGET - 7.51 - 1.89 - 2.07),
    "llama_4_gpus": Row(models.LLAMA_8B, "--tensor-parallel-size 4", 3.77, BUDGET - 3.77 - 1.89 - 2.13),
    "qwen_2_gpus": Row(models.QWEN_7B, "--tensor-parallel-size 2", 7.12, BUDGET - 7.12 - 2.21 - 2.06),
}


def predict(row: Row) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        models.write(Path(folder), row.sizes)
        options = f"--gpu-memory-utilization {SHARE} --max-model-len 8192 --host 127.0.0.1 {row.options}".split()
        command = [sys.executable, "-m", "line_memprof", "fit", "--gpu=H100", "--format=json", "vllm", "serve", folder]
        return json.loads(subprocess.run([*command, *options], stdout=subprocess.PIPE, check=True).stdout)["serving"]


def main(names: list[str]) -> None:
    for name in names or ROWS:
        row, serving = ROWS[name], predict(ROWS[name])
        cache, weights, graphs = (serving[key] / GIB for key in ("kv_cache_bytes", "weights", "cuda_graphs"))
        print(
            f"{name:16} weights {weights:.2f} (real {row.weights:.2f}), graphs {graphs:.2f}, "
            f"cache {cache:.2f} (real {row.cache:.2f}, {cache / row.cache - 1:+.2%}), "
            f"{serving['kv_cache_tokens']:,} tokens",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
