"""The real vLLM on the pretend GPU. `make engines` runs these in an environment for each release."""

import importlib.metadata
import json
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, as_dict, memprof, without_dry_run, write

sys.path.append(str(ROOT / "benchmarks/serving"))
import models

SERVE = ("vllm", "serve", "model", "--enforce-eager", "--host", "127.0.0.1")
IS_OLD = importlib.metadata.version("vllm").startswith("0.19.")
TIGHT = "4500MiB" if IS_OLD else "5500MiB"  # newer releases keep more in reserve
BYTES_OF_A_TOKEN = 2 * 2 * 8 * 128 * 2  # layers, keys and values, heads, their width, and bfloat16


@pytest.fixture
def model(folder):
    return models.write(folder / "model", models.LLAMA_8B | {"num_hidden_layers": 2})


def ask(command, memory, *program, status=0):
    options = "--format=json", "--gpu=L4", f"--gpu-memory={memory}"
    return json.loads(memprof(command, *options, *program, status=status, env=without_dry_run(), timeout=900).stdout)


def test_the_longest_length(model):
    answer = ask("fit", TIGHT, *SERVE, "--max-model-len", "{}")
    serving = answer["serving"]
    assert answer["fits"] and answer["complete"] and 1024 < answer["answer"] < 131072
    assert serving["kv_cache_tokens"] == pytest.approx(answer["answer"], rel=0.05)
    assert serving["kv_cache_bytes"] == pytest.approx(serving["kv_cache_tokens"] * BYTES_OF_A_TOKEN, rel=0.01)


def test_the_fewest_gpus(model):
    # The share leaves room for NCCL, and is less than the weights.
    options = "--max-model-len=1024", "--max-num-seqs=16", "--gpu-memory-utilization=0.5"
    answer = ask("fit", "5500MiB", *SERVE, *options, "-tp", "{}")
    assert answer["answer"] == 2 and [trial["fits"] for trial in answer["trials"]] == [False, True]


def test_advice_for_a_script_is_a_patch_of_its_call(model):
    write(
        "job.py",
        'from vllm import LLM\nif __name__ == "__main__":\n    LLM("model", enforce_eager=True).generate("the cat")\n',
    )
    advice = ask("advise", TIGHT, "job.py")
    assert advice["baseline"]["fits"] is False and "KV cache" in advice["baseline"]["cause"]
    assert advice["plan"]["fits"] and '+    LLM("model", enforce_eager=True, ' in advice["plan"]["patch"]


def test_an_engine_that_sleeps(folder):
    shutil.copy(Path(__file__).with_name("offline_engine.py"), "job.py")
    result = memprof("--dry-run", "--gpu=L4", "job.py", env=without_dry_run())
    assert "tokens [20, 20, 20, 20]\n" in result.stdout and "free True" in result.stdout
    (engine,) = (one for one in map(as_dict, folder.glob("*.memprof")) if "serving" in one)
    assert engine["devices"]["cuda:0"]["asleep"]["at_end"] >= engine["serving"]["weights"] and engine["findings"] == []
    assert "Verdict: fits" in result.stderr


@pytest.mark.skipif(IS_OLD, reason="the newest TRL needs a later vLLM")
def test_grpo_with_a_colocated_engine(folder):
    sizes = {"num_hidden_layers": 2, "hidden_size": 896, "num_attention_heads": 14, "num_key_value_heads": 2}
    models.write(folder / "model", models.QWEN_7B | sizes | {"max_position_embeddings": 4096})
    shutil.copy(Path(__file__).with_name("colocated_grpo.py"), "job.py")
    answer = ask("fit", "22GiB", "job.py")
    assert answer["fits"] and 9e9 < answer["serving"]["kv_cache_bytes"] < answer["trials"][0]["peak"] < answer["needs"]


def test_a_script_whose_own_model_finds_no_room_beside_its_engine(model):
    script = """
        import torch, vllm
        if __name__ == "__main__":
            llm = vllm.LLM("model", enforce_eager=True, max_model_len=4096, gpu_memory_utilization=0.9)
            scorer = torch.empty(8 * 10**9, dtype=torch.uint8, device="cuda")
    """
    advice = ask("advise", "22GiB", write("job.py", script))
    assert advice["baseline"]["fits"] is False and "runs out at job.py:4" in advice["baseline"]["cause"]
    assert advice["plan"]["fits"] and advice["plan"]["names"] == ["memory_share"]


def test_an_embedding_model_has_no_cache(folder):
    answer = ask("fit", "8GiB", "vllm", "serve", "sentence-transformers/all-MiniLM-L6-v2", *SERVE[3:])
    assert answer["fits"] and answer["warnings"] == []
    assert answer["serving"]["kv_cache_bytes"] == answer["serving"]["kv_cache_tokens"] == 0
