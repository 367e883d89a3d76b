from torch import nn
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self, use_ckpt=False, depth=12):
        super().__init__()
        self.use_ckpt = use_ckpt
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512)) for _ in range(depth)
        )

    def forward(self, x):
        for layer in self.layers:
            if self.use_ckpt and self.training:
                x = checkpoint(layer, x, use_reentrant=False)
                continue
            x = layer(x)
        return x
