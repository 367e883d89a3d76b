"""Mistral with random weights, and the decoding job that is timed on it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


def mistral_model(layers: int, attention: str) -> Any:
    import transformers

    with torch.device("cuda"):
        config = transformers.MistralConfig(num_hidden_layers=layers)
        return transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, attn_implementation=attention
        )


def decoding(layers: int = 32, after_token: Callable[[], None] | None = None) -> Callable[..., None]:
    model = mistral_model(layers, "eager").eval()
    extras = {"logits_processor": [lambda _, scores: (after_token(), scores)[1]]} if after_token else {}
    prompt = torch.randint(3, 32000, (1, 694), device="cuda")

    def decode(tokens: int = 16) -> None:
        mask = torch.ones_like(prompt)
        model.generate(
            prompt, attention_mask=mask, min_new_tokens=tokens, max_new_tokens=tokens, pad_token_id=0, **extras
        )

    return decode
