"""Scores a short prompt with a saved model, whose weights are most of the peak."""

import torch
import transformers

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

model = transformers.AutoModelForCausalLM.from_pretrained("model", dtype=torch.bfloat16, device_map=DEVICE)
tokens = torch.arange(32, device=DEVICE)[None]
with torch.no_grad():
    result = [model(tokens, labels=tokens).loss.item()]
