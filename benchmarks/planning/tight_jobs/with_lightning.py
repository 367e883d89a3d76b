"""Lightning, with torch's own encoder, so that no edit which leaves results alone is enough."""

import lightning
import torch
from torch import nn

losses = []


class Denoiser(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(768, 12, 3072, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 8)

    def training_step(self, batch):
        loss = nn.functional.mse_loss(self.encoder(batch), batch)
        losses.append(loss.item())
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-5)


torch.manual_seed(0)
loader = torch.utils.data.DataLoader(torch.randn(96, 512, 768), batch_size=32)
trainer = lightning.Trainer(max_steps=3, devices=1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
trainer.fit(Denoiser(), loader)
