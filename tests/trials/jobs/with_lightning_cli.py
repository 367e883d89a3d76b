import lightning as L
import torch
from lightning.pytorch.cli import LightningCLI
from torch import nn


class M(L.LightningModule):
    def __init__(self, width: int = 512):
        super().__init__()
        self.net = nn.TransformerEncoder(nn.TransformerEncoderLayer(width, 8, batch_first=True), 6)

    def training_step(self, batch):
        return self.net(batch).mean()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


class D(L.LightningDataModule):
    def __init__(self, batch_size: int = 8):
        super().__init__()
        self.batch_size = batch_size

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.zeros(1, 512, 512).expand(512, -1, -1), batch_size=self.batch_size)


LightningCLI(M, D)
