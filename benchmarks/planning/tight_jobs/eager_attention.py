"""A small Llama on long rows, with transformers' eager attention."""

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=8000, hidden_size=512, intermediate_size=1408, num_hidden_layers=8, num_attention_heads=8
)
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
losses = []
for _ in range(3):
    ids = torch.randint(8000, (4, 4096), device="cuda")
    loss = model(ids, labels=ids).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())
