"""Five jobs with random weights, whose size is an argument: python benchmarks/planning/sized_jobs.py JOB SIZE"""

import sys

import peft
import torch
import transformers as hf

STEPS = 3


def train(model, loss_of, **options):
    optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], **options)
    for _ in range(STEPS):
        with torch.autocast("cuda", torch.bfloat16):
            loss = loss_of(model.train())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def tokens(rows, length):
    return torch.randint(5, 30_000, (rows, length))


def lora_8b_batch(size):
    config = hf.LlamaConfig(vocab_size=128_256, intermediate_size=14_336, num_key_value_heads=8, use_cache=False)
    model = hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model = peft.get_peft_model(model, peft.LoraConfig(r=16, task_type="CAUSAL_LM"))
    ids = tokens(size, 512)
    train(model, lambda model: model(ids, labels=ids).loss)


def eager_attention_length(size):
    config = hf.LlamaConfig(hidden_size=1024, intermediate_size=2816, num_hidden_layers=12, num_attention_heads=16)
    model, ids = hf.AutoModelForCausalLM.from_config(config, attn_implementation="eager"), tokens(1, size)
    train(model, lambda model: model(ids, labels=ids).loss)


def resnet50_batch(size):
    model = hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000))
    pictures, labels = torch.randn(size, 3, 448, 448), torch.randint(1000, (size,))
    train(model, lambda model: model(pictures, labels=labels).loss)


def t5_batch(size):
    config = hf.T5Config(d_model=1024, d_ff=4096, num_layers=12, num_heads=16, decoder_start_token_id=0)
    model, ids, labels = hf.T5ForConditionalGeneration(config), tokens(size, 512), tokens(size, 128)
    train(model, lambda model: model(ids, labels=labels).loss, fused=True)


def mistral_generation_batch(size):
    model = hf.AutoModelForCausalLM.from_config(hf.MistralConfig(), dtype=torch.bfloat16)
    ids = tokens(size, 2048)
    model.generate(ids, attention_mask=torch.ones_like(ids), min_new_tokens=4, max_new_tokens=4, pad_token_id=0)


JOBS = {
    job.__name__: job
    for job in (lora_8b_batch, eager_attention_length, resnet50_batch, t5_batch, mistral_generation_batch)
}

if __name__ == "__main__":
    with torch.device("cuda"):
        JOBS[sys.argv[1]](int(sys.argv[2]))
