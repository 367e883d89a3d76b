"""LoRA with Trainer, on a saved model that is loaded in float32. A few of the rows are long."""

import torch
import transformers
from peft import LoraConfig, get_peft_model

LENGTH = 512 if torch.cuda.is_available() else 8

transformers.set_seed(0)
tokenizer = transformers.AutoTokenizer.from_pretrained("model")
model = transformers.AutoModelForCausalLM.from_pretrained("model", dtype=torch.float32)
model = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM"))
sizes = [LENGTH if row % 24 == 0 else LENGTH // 2 for row in range(48)]
rows = [tokenizer(" ".join(f"w{(row + word) % 1000}" for word in range(size))) for row, size in enumerate(sizes)]
arguments = transformers.TrainingArguments(
    "out",
    per_device_train_batch_size=8,
    num_train_epochs=1,
    bf16=torch.cuda.is_available(),
    logging_steps=1,
    save_strategy="no",
    report_to="none",
)
collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
trainer = transformers.Trainer(model, arguments, collator, rows)
trainer.train()
result = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
