"""Where Mistral-7B's attention puts its memory: eager attention beside SDPA and FlashAttention 2.

python examples/mistral_attention.py                   # on a GPU; random weights, so nothing is downloaded
memprof --dry-run -l examples/mistral_attention.py     # with no GPU
"""

from __future__ import annotations

import argparse
import inspect
import os
from collections.abc import Callable
from typing import Any

import torch
import transformers
from transformers.integrations.flash_attention import flash_attention_forward
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from line_memprof import LineProfiler, Profile
from line_memprof.sizes import readable

SENTENCE = "A profiler should show each line of a program beside the memory that it took. "


def load(name: str | None, layers: int, prompt_tokens: int) -> tuple[Any, torch.Tensor]:
    if name:
        os.environ.setdefault("USE_HUB_KERNELS", "NO")  # downloaded kernels would replace the lines of interest
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16).cuda()
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        prompt = tokenizer(
            SENTENCE * prompt_tokens, truncation=True, max_length=prompt_tokens, return_tensors="pt"
        ).input_ids
    else:
        config = transformers.MistralConfig(num_hidden_layers=layers)  # the defaults are Mistral-7B's
        with torch.device("cuda"):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        prompt = torch.randint(3, config.vocab_size, (1, prompt_tokens))
    return model.eval(), prompt.cuda()


def generate(model: Any, prompt: torch.Tensor, new_tokens: int) -> torch.Tensor:
    lengths = {"min_new_tokens": new_tokens, "max_new_tokens": new_tokens}
    return model.generate(prompt, attention_mask=torch.ones_like(prompt), do_sample=False, pad_token_id=0, **lengths)


def attention_class(model: Any) -> type:
    return next(type(module) for module in model.modules() if type(module).__name__.endswith("Attention"))


def attention_functions(model: Any) -> dict[str, Callable[..., Any]]:
    functions = {
        "eager": inspect.getmodule(attention_class(model)).eager_attention_forward,
        "sdpa": sdpa_attention_forward,
    }
    if transformers.utils.is_flash_attn_2_available():
        functions["flash_attention_2"] = flash_attention_forward
    return functions


def describe(implementation: str, function: Callable[..., Any], stats: Profile) -> str:
    profile = stats.to_dict()
    lines = [line for line in profile["lines"] if line["function"] == function.__name__ and line["memory"]]
    if not lines or profile["warnings"]:
        return f"{implementation}: see the warning above its tables."
    line = max(lines, key=lambda line: line["memory"]["cuda:0"]["peak"])
    memory, device = line["memory"]["cuda:0"], profile["devices"]["cuda:0"]
    return (
        f"{implementation}: generating takes {readable(device['peak'] - device['start'])} beyond the weights. "
        f"Attention's highest line peaks at {readable(memory['peak'])} in one call, "
        f"and nets {readable(memory['net'] / line['hits'])} a call:\n    {line['source']}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", metavar="NAME", help="a checkpoint and its tokenizer, from a hub or a folder")
    parser.add_argument("--layers", type=int, default=32, help="layers of the random model")
    parser.add_argument("--prompt-tokens", type=int, default=694)
    parser.add_argument("--new-tokens", type=int, default=49, help="one forward pass each")
    parser.add_argument("--brief", action="store_true", help="only eager attention's own table, and the conclusions")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, f"There is no GPU. Use a pretend one: memprof --dry-run -l {__file__}\n")

    torch.manual_seed(0)
    model, prompt = load(arguments.model, arguments.layers, arguments.prompt_tokens)
    conclusions = []
    for implementation, function in attention_functions(model).items():
        model.set_attn_implementation(implementation)
        generate(model, prompt, 2)  # the first matrix product makes cuBLAS's workspace

        profiler = LineProfiler(function) if arguments.brief else LineProfiler(attention_class(model).forward, function)
        with profiler:
            generate(model, prompt, arguments.new_tokens)
        stats = profiler.get_stats()
        if implementation == "eager" or stats.warnings or not arguments.brief:
            print(f"\n===== {implementation} =====\n")
            stats.print()
        conclusions.append(describe(implementation, function, stats))

    print("===== What the tables show =====\n", *conclusions, sep="\n")
    print(
        "\nMem adds up what each call left behind; Peak is the most that one call held at once.\n"
        "Eager attention builds the heads x tokens x tokens scores, and its softmax makes two float32\n"
        "copies. They are gone when the line ends, so memory_allocated() between lines never shows them.\n"
        "Fused attention does not build the scores at all."
    )


if __name__ == "__main__":
    main()
