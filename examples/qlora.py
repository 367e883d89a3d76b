"""Why quantizing saves less than it seems to: a 1B Llama in bf16, with LoRA, and with NF4 weights and LoRA.

python examples/qlora.py                   # on a GPU; random weights, so nothing is downloaded
memprof --dry-run -l examples/qlora.py     # with no GPU
"""

from __future__ import annotations

import argparse
import gc
from typing import Any

import bitsandbytes as bnb
import peft
import torch
import transformers
from torch import nn
from transformers.models.llama import modeling_llama as llama

from line_memprof import LineProfiler, Profile
from line_memprof.sizes import readable

FORMS = ("plain", "LoRA", "NF4 + LoRA")
PROFILED = (llama.LlamaRMSNorm, llama.LlamaMLP, llama.LlamaAttention, llama.LlamaDecoderLayer, llama.LlamaForCausalLM)


def quantize(model: Any) -> None:
    """What loading a checkpoint in 4 bits does: every linear layer but the head becomes NF4."""
    for name in [name for name, module in model.model.named_modules() if isinstance(module, nn.Linear)]:
        dense = model.model.get_submodule(name)
        layer = bnb.nn.LinearNF4(dense.in_features, dense.out_features, False, torch.bfloat16, device="meta")
        layer.weight = bnb.nn.Params4bit(dense.weight.data, compress_statistics=False, quant_type="nf4", module=layer)
        model.model.set_submodule(name, layer.cuda())
    model.is_loaded_in_4bit = True  # PEFT chooses its layers by this


def build(form: str, layers: int, tokens: int) -> Any:
    config = transformers.LlamaConfig(
        hidden_size=2048,
        num_hidden_layers=layers,
        num_attention_heads=16,
        intermediate_size=4096,
        max_position_embeddings=tokens,
    )
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    if "NF4" in form:
        quantize(model)
    if "LoRA" in form:
        model = peft.get_peft_model(model, peft.LoraConfig(r=8, lora_dropout=0.05), autocast_adapter_dtype=False)
    return model.train()


def forward(model: Any, tokens: int) -> int:
    """The bytes allocated while the output, and so all that the backward pass needs, is alive."""
    output = model(torch.randint(model.config.vocab_size, (1, tokens), device="cuda"))
    allocated = torch.cuda.memory_allocated()
    del output
    return allocated


def measure(form: str, layers: int, lengths: list[int]) -> tuple[list[int], Profile]:
    """The bytes for the model alone and after each length, and the profile of the longest."""
    gc.collect()  # the last model
    torch.cuda.empty_cache()
    before = torch.cuda.memory_allocated()
    model = build(form, layers, lengths[-1])
    allocated = [torch.cuda.memory_allocated(), *(forward(model, tokens) for tokens in lengths)]
    with LineProfiler(*(module.forward for module in PROFILED)) as profiler:
        forward(model, lengths[-1])
    return [size - before for size in allocated], profiler.get_stats()


def largest_holders(stats: Profile, count: int = 6) -> list[str]:
    held = [(line["memory"]["cuda:0"]["at_peak"], line) for line in stats.to_dict()["lines"] if line["memory"]]
    return [
        f"{readable(size):>10}  {line['function']}: {line['source'].strip()}"
        for size, line in sorted(held, key=lambda pair: pair[0] or 0, reverse=True)[:count]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--tokens", type=int, nargs="+", default=[512, 1024, 2048, 4096], help="lengths to try")
    arguments = parser.parse_args()
    lengths = sorted(set(arguments.tokens))
    if min(arguments.layers, *lengths) < 1:
        parser.error("Every size must be 1 or more.")
    if not torch.cuda.is_available():
        parser.exit(1, f"There is no GPU. Use a pretend one: memprof --dry-run -l {__file__}\n")

    torch.manual_seed(0)
    # Makes cuBLAS's workspaces, which belong to no model.
    nn.Linear(64, 64, device="cuda")(torch.ones(64, 64, device="cuda"))
    allocated = {}
    for form in FORMS:
        allocated[form], stats = measure(form, arguments.layers, lengths)
        print(f"\n===== {form}, {lengths[-1]} tokens =====\n")
        stats.print(columns=("at_peak",))

    print("===== What the tables show =====\n")
    print("Allocated GB, for the model alone and after a forward pass of so many tokens:\n")
    print(f"{'':12}", *(f"{title:>7}" for title in ("model", *lengths)))
    for form, sizes in allocated.items():
        print(f"{form:12}", *(f"{size / 1e9:7.2f}" for size in sizes))
    lora, qlora = allocated["LoRA"], allocated["NF4 + LoRA"]
    print(
        f"\nNF4 saves {readable(lora[0] - qlora[0])} of weights, whatever the length. "
        f"Activations take {readable(qlora[-1] - qlora[0])} at {lengths[-1]} tokens.\n"
        "The lines that hold the most of them, with NF4 and LoRA:\n",
        *largest_holders(stats),
        sep="\n",
    )


if __name__ == "__main__":
    main()
