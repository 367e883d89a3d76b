"""A full fine-tune of Llama 3 70B's shape with FSDP2 and activation checkpointing.

time memprof --dry-run --world-size 64 --steps 3 benchmarks/planning/fsdp_70b.py
"""

import os

import torch
import transformers as hf
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("nccl")
sizes = {"hidden_size": 8192, "intermediate_size": 28_672, "num_attention_heads": 64, "num_key_value_heads": 8}
with torch.device("meta"):
    model = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=128_256, num_hidden_layers=80, use_cache=False, **sizes))
model.gradient_checkpointing_enable()
for part in [*model.model.layers, model]:
    fully_shard(part, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
model.to_empty(device="cuda").train()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(100_000):
    ids = torch.randint(128_000, (1, 4096), device="cuda")
    model(ids, labels=ids).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
