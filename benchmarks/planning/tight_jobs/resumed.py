"""A wide network that keeps its loaded checkpoint on the card, and whose optimizer needs scratch copies."""

import io

import torch
from torch import nn

torch.manual_seed(0)
with torch.device("cuda"):
    model = nn.Sequential(*[nn.Linear(4096, 4096) for _ in range(12)])
disk = io.BytesIO()
torch.save({"model": model.state_dict(), "step": 7}, disk)
disk.seek(0)
saved = torch.load(disk)
model.load_state_dict(saved["model"])
optimizer = torch.optim.Adam(model.parameters(), lr=1e-5, foreach=True)
losses = []
for _ in range(3):
    loss = model(torch.randn(256, 4096, device="cuda")).square().mean() + saved["step"]
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())
