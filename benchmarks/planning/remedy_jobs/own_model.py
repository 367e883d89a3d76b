"""A language model of the user's own blocks, trained in float32 by a plain loop."""

import torch
from torch import nn
from torch.nn import functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WIDTH, WORDS, LENGTH = (1024, 32000, 1024) if DEVICE == "cuda" else (32, 200, 16)


def feed_forward():
    return nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.blocks = nn.ModuleList(feed_forward() for _ in range(24))

    def forward(self, tokens):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = x + block(x)
        return F.cross_entropy(self.head(x).view(-1, WORDS), tokens.roll(1, 1).view(-1))


torch.manual_seed(0)
with torch.device(DEVICE):
    model = Model()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
result = []
for _ in range(6):
    loss = model(torch.randint(WORDS, (16, LENGTH), device=DEVICE))
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    result.append(loss.item())
