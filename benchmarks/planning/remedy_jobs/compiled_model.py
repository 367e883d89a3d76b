"""A stack of layers under torch.compile."""

import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WIDTH, ROWS = (1024, 32768) if DEVICE == "cuda" else (32, 64)

torch.manual_seed(0)
with torch.device(DEVICE):
    layers = [nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)) for _ in range(6)]
model = torch.compile(nn.Sequential(*layers))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
result = []
for _ in range(6):
    x = torch.randn(ROWS, WIDTH, device=DEVICE)
    loss = (model(x) - x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    result.append(loss.item())
