"""A small transformer whose training step does not fit on a 16 GB card. docs/tutorial.md makes it fit."""

import torch
from torch import nn
from torch.nn import functional as F

# The tutorial asks `memprof fit` how large this may be.
BATCH = 16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(1024), nn.Linear(1024, 3072)
        self.up, self.down = nn.Linear(1024, 4096), nn.Linear(4096, 1024)

    def forward(self, x, causal):
        heads = self.qkv(self.norm(x)).unflatten(-1, (3, 16, 64)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(*heads, is_causal=causal).transpose(1, 2).flatten(2)
        return x + self.down(F.gelu(self.up(x)))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(16))

    def forward(self, x):
        for block in self.blocks:
            x = block(x, causal=True)
        return x


torch.manual_seed(0)
with torch.device("cuda"):
    model = Model()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
losses = []
for _ in range(3):
    loss = model(torch.randn(BATCH, 1024, 1024, device="cuda")).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())
