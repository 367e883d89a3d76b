"""Embeds all its rows in one call."""

import torch
import transformers

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ROWS, LENGTH = (512, 512) if DEVICE == "cuda" else (8, 8)

transformers.set_seed(0)
with torch.device(DEVICE):
    model = transformers.AutoModel.from_config(transformers.BertConfig(num_hidden_layers=2)).eval()
    tokens = torch.randint(30000, (ROWS, LENGTH))
with torch.no_grad():
    embeddings = model(tokens).pooler_output
result = embeddings[:, 0].tolist()
