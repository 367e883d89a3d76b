"""Builds Llama 3 70B's shape on the device and generates, to see what a large dry run costs the host.

time memprof --dry-run --gpu H200 benchmarks/dry_run/llama_70b.py
"""

import json
import re
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

config = LlamaConfig(
    vocab_size=128_256,
    hidden_size=8192,
    intermediate_size=28_672,
    num_hidden_layers=80,
    num_attention_heads=64,
    num_key_value_heads=8,
    max_position_embeddings=8192,
)
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
model.generate(torch.randint(5, 100_000, (1, 2048), device="cuda"), max_new_tokens=4)

(kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
print(json.dumps({"host_bytes": int(kibibytes) * 1024}))
