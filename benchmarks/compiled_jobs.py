"""Training jobs to compile. Each gives a model, and a function from that model to its loss."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

Job = tuple[nn.Module, Callable[[Any], torch.Tensor]]


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.first_norm(x)
        heads = self.qkv(normed).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(heads[0], heads[1], heads[2], is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        hidden = self.up(self.second_norm(x))
        hidden = F.gelu(hidden)
        return x + self.down(hidden)


class GPT(nn.Module):
    """Of nanoGPT's shape: GPT-2's blocks, a tied head, and the loss inside the model."""

    def __init__(self, layers: int, width: int = 768, words: int = 50304) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(1024, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.words(ids) + self.places(torch.arange(ids.shape[1], device=ids.device))
        for block in self.blocks:
            x = block(x)
        logits = F.linear(self.norm(x), self.words.weight)
        return F.cross_entropy(logits.flatten(0, 1), ids.flatten())


def gpt() -> Job:
    ids = torch.randint(50304, (8, 1024))
    return GPT(layers=4), lambda model: model(ids)


def nanogpt() -> Job:
    """Of nanoGPT's default size."""
    ids = torch.randint(50304, (12, 1024))
    return GPT(layers=12), lambda model: model(ids)


def llama() -> Job:
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=1024, intermediate_size=2816, num_hidden_layers=4, num_attention_heads=16, use_cache=False
    )
    ids = torch.randint(32000, (8, 1024))
    return transformers.LlamaForCausalLM(config), lambda model: model(ids, labels=ids).loss


def resnet() -> Job:
    import transformers

    config = transformers.ResNetConfig(depths=[1, 1, 1, 1])
    pictures, labels = torch.randn(64, 3, 224, 224), torch.randint(2, (64,))
    return transformers.ResNetForImageClassification(config), lambda model: model(pictures, labels=labels).loss


JOBS = {job.__name__: job for job in (gpt, nanogpt, llama, resnet)}


def training_step(name: str, mode: str) -> Callable[[], None]:
    """`mode` is one of Inductor's, aot_eager, or eager for no compiling."""
    with torch.device("cuda"):
        model, loss_of = JOBS[name]()
    options = {"backend": mode} if mode == "aot_eager" else {"mode": mode}
    compiled = model if mode == "eager" else torch.compile(model, **options)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = loss_of(compiled)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step
