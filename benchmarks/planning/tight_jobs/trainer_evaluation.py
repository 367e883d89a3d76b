"""Trainer, whose evaluation joins every batch's logits on the card."""

import tempfile

import torch
import transformers as hf

hf.set_seed(0)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32000, (48, 256))]
with torch.device("cuda"):
    config = hf.LlamaConfig(
        hidden_size=512, intermediate_size=1408, num_hidden_layers=4, num_attention_heads=8, use_cache=False
    )
    model = hf.LlamaForCausalLM(config)
arguments = hf.TrainingArguments(
    tempfile.mkdtemp(),
    max_steps=3,
    per_device_train_batch_size=4,
    per_device_eval_batch_size=4,
    eval_strategy="steps",
    eval_steps=2,
    logging_steps=1,
    save_strategy="no",  # only the losses are wanted
)
trainer = hf.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows, compute_metrics=lambda _: {})
trainer.train()
losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
