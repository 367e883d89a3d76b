"""A vision transformer under DDP, with one rank, which keeps its last outputs and two copies of its gradients."""

import torch
import transformers as hf

torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
torch.manual_seed(0)
with torch.device("cuda"):
    config = hf.ViTConfig(hidden_size=1024, intermediate_size=4096, num_attention_heads=16, num_labels=100)
    model = hf.ViTForImageClassification(config)
parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
losses = []
for _ in range(3):
    pictures, labels = torch.randn(48, 3, 224, 224, device="cuda"), torch.randint(100, (48,), device="cuda")
    outputs = parallel(pictures, labels=labels)
    optimizer.zero_grad()
    outputs.loss.backward()
    optimizer.step()
    losses.append(outputs.loss.item())
