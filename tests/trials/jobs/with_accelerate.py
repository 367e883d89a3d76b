import argparse
import os

import torch
import transformers as T
from accelerate import Accelerator

p = argparse.ArgumentParser()
p.add_argument("-b", "--bs", type=int, default=4)
p.add_argument("--gradient-checkpointing", action="store_true")
p.add_argument("--hidden", type=int, default=512)
args = p.parse_args()
acc = Accelerator(gradient_accumulation_steps=int(os.environ.get("ACCUM", 1)))
with torch.device(acc.device):
    model = T.LlamaForCausalLM(
        T.LlamaConfig(
            vocab_size=1000,
            hidden_size=args.hidden,
            intermediate_size=4 * args.hidden,
            num_hidden_layers=6,
            num_attention_heads=8,
        )
    )
if args.gradient_checkpointing:
    model.gradient_checkpointing_enable()
loader = torch.utils.data.DataLoader(torch.ones(256, 1024, dtype=torch.long), args.bs)
model, opt, loader = acc.prepare(model, torch.optim.AdamW(model.parameters()), loader)
for ids in loader:
    with acc.accumulate(model):
        acc.backward(model(ids, labels=ids).loss)
        opt.step()
        opt.zero_grad()
