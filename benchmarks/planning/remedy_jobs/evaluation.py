"""Trainer evaluates a language model's accuracy."""

import numpy as np
import torch
import transformers

WORDS, LENGTH = (32000, 256) if torch.cuda.is_available() else (50, 8)


def accuracy(given):
    logits, labels = given
    predictions = np.argmax(logits, axis=-1)
    return {"accuracy": (predictions == labels).mean(), "mean": predictions.mean()}


transformers.set_seed(0)
sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "num_attention_heads": 4}
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=WORDS, use_cache=False, **sizes))
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(WORDS, (48, LENGTH))]
arguments = transformers.TrainingArguments("out", report_to="none")
trainer = transformers.Trainer(model, arguments, eval_dataset=rows, compute_metrics=accuracy)
metrics = trainer.evaluate()
result = [metrics["eval_loss"], metrics["eval_accuracy"], metrics["eval_mean"]]
