"""Writes a LoRA job on a model shaped like Qwen2.5-1.5B, for TRL's and LLaMA-Factory's commands, into a folder.

    python benchmarks/planning/lora_1_5b.py FOLDER
    cd FOLDER
    memprof advise --gpu RTX4090 trl sft --config trl.yaml
    memprof advise --gpu RTX4090 llamafactory-cli train llama_factory.yaml

The weights are all zeros, in a sparse file, so nothing is downloaded.
"""

from __future__ import annotations

import json
import random
import struct
import sys
from pathlib import Path
from typing import Any

SIZES = {
    "vocab_size": 151936,
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_hidden_layers": 28,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
}
TRL = """# Model
model_name_or_path: model
dtype: bfloat16
use_peft: true
lora_r: 16
lora_target_modules: all-linear

# Data
dataset_name: text
max_length: 2048

# Training
per_device_train_batch_size: 4
gradient_checkpointing: false  # quicker
learning_rate: 2.0e-4
bf16: true
max_steps: 100
output_dir: out
report_to: none
"""
LLAMA_FACTORY = """### model
model_name_or_path: model

### method
stage: sft
do_train: true
finetuning_type: lora
lora_target: all

### dataset
dataset: rows
dataset_dir: alpaca
template: empty
cutoff_len: 2048

### train
output_dir: out
per_device_train_batch_size: 8
learning_rate: 1.0e-4
max_steps: 100
bf16: true
report_to: none
"""
_WORDS = [f"w{number}" for number in range(1000)]


def _write_zeros(model: Any, path: Path) -> None:
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, weight in model.named_parameters():
        header[name] = {"dtype": "BF16", "shape": list(weight.shape), "data_offsets": [end, end + 2 * weight.numel()]}
        end += 2 * weight.numel()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)


def write_model(folder: Path, sizes: dict[str, int] = SIZES, *, has_values: bool = False) -> None:
    import tokenizers  # late, so that a process which is going to fork can import this file
    import torch
    import transformers

    config = transformers.Qwen2Config(**sizes, tie_word_embeddings=True, dtype="bfloat16", eos_token_id=0)
    config.architectures = ["Qwen2ForCausalLM"]
    config.save_pretrained(folder)
    with torch.device("cpu" if has_values else "meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    model.save_pretrained(folder) if has_values else _write_zeros(model, folder / "model.safetensors")
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([" ".join(_WORDS)] * 2, special_tokens=["<|endoftext|>"], show_progress=False)
    special = dict.fromkeys(("eos_token", "pad_token"), "<|endoftext|>")
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer._tokenizer, **special).save_pretrained(folder)


def write_job(folder: Path, sizes: dict[str, int] = SIZES) -> None:
    write_model(folder / "model", sizes)
    chooser = random.Random(0)
    rows = [" ".join(chooser.choices(_WORDS, k=2100)) for _ in range(200)]
    files = {
        "text/train.jsonl": "\n".join(json.dumps({"text": row}) for row in rows),
        "alpaca/rows.json": json.dumps([{"instruction": "w1", "input": "", "output": row} for row in rows]),
        "alpaca/dataset_info.json": json.dumps({"rows": {"file_name": "rows.json"}}),
        "trl.yaml": TRL,
        "llama_factory.yaml": LLAMA_FACTORY,
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


if __name__ == "__main__":
    write_job(Path(sys.argv[1]))
