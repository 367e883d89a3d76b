"""A teacher that records a graph which nothing uses, beside a student that clears its gradients late."""

import torch
from torch import nn


def network(depth):
    return nn.Sequential(*[nn.Sequential(nn.Linear(2048, 2048), nn.LayerNorm(2048), nn.GELU()) for _ in range(depth)])


torch.manual_seed(0)
with torch.device("cuda"):
    teacher, student = network(24), network(6)
optimizer = torch.optim.SGD(student.parameters(), lr=0.1, momentum=0.9)
losses = []
for _ in range(3):
    x = torch.randn(32768, 2048, device="cuda")
    target = teacher(x)
    loss = nn.functional.mse_loss(student(x), target.detach())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
