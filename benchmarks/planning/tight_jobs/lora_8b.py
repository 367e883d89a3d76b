"""A LoRA fine-tune of an 8B Llama with Trainer."""

import tempfile

import peft
import torch
import transformers as hf

hf.set_seed(0)
config = hf.LlamaConfig(vocab_size=128_256, intermediate_size=14_336, num_key_value_heads=8, use_cache=False)
with torch.device("cuda"):
    model = hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM"))
arguments = hf.TrainingArguments(
    tempfile.mkdtemp(), max_steps=3, per_device_train_batch_size=2, bf16=True, logging_steps=1, save_strategy="no"
)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(128_000, (64, 1024))]
trainer = hf.Trainer(model, arguments, train_dataset=rows)
trainer.train()
losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
