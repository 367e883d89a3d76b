"""The memory of a causal LM's training step with AdamW, by line and in bytes per parameter.

python examples/finetune_step.py                          # on a GPU; a random 1B Llama, so nothing is downloaded
memprof --dry-run -l examples/finetune_step.py            # with no GPU
torchrun --nproc-per-node 2 examples/finetune_step.py     # DDP
"""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import transformers
from torch.nn.parallel import DistributedDataParallel

from line_memprof import LineProfiler


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", metavar="NAME", help="from a hub or a folder; only its config is read")
    parser.add_argument("--checkpoint", action="store_true", help="load the weights of --model too")
    parser.add_argument("--batch-size", type=int, default=1, help="sequences in a micro-step")
    parser.add_argument("--sequence-length", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=2, help="the first one makes AdamW's state")
    parser.add_argument("--micro-steps", type=int, default=1, help="backward passes in a step")
    parser.add_argument("--gradient-checkpointing", action="store_true")
    parser.add_argument("--bf16", action="store_true", help="autocast; the parameters stay float32")
    parser.add_argument("--device-map", choices=["auto"], help="spread the layers over the GPUs")
    arguments = parser.parse_args()
    if min(arguments.batch_size, arguments.sequence_length, arguments.steps, arguments.micro_steps) < 1:
        parser.error("Every size and count must be 1 or more.")
    if arguments.checkpoint and not arguments.model:
        parser.error("--checkpoint needs --model NAME.")
    if arguments.device_map and dist.is_torchelastic_launched():
        parser.error("Under torchrun each rank has the whole model on one GPU. Leave out --device-map.")
    if not torch.cuda.is_available():
        parser.exit(1, f"There is no GPU. Use a pretend one: memprof --dry-run -l {__file__}\n")
    return arguments


def load_config(name: str | None, sequence_length: int) -> Any:
    if name is None:
        sizes = {"hidden_size": 2048, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096}
        return transformers.LlamaConfig(**sizes, max_position_embeddings=sequence_length)
    try:
        config = transformers.AutoConfig.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise SystemExit(f"Cannot read the config of {name}. Give a model's name or folder.\n{error}") from None
    if sequence_length > (longest := getattr(config, "max_position_embeddings", sequence_length)):
        raise SystemExit(f"{name} has only {longest} positions. Lower --sequence-length.")
    return config


def load(arguments: argparse.Namespace) -> Any:
    os.environ.setdefault("USE_HUB_KERNELS", "NO")  # downloaded kernels would change what is measured
    config = load_config(arguments.model, arguments.sequence_length)
    device_map = arguments.device_map or torch.cuda.current_device()
    options = {"config": config, "dtype": torch.float32, "device_map": device_map}
    if arguments.checkpoint:
        try:
            model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, **options)
        except OSError as error:
            raise SystemExit(f"Cannot read the weights. For random ones, leave out --checkpoint.\n{error}") from None
    elif arguments.device_map:  # from_config takes no device map; an empty checkpoint is filled with random weights
        transformers.logging.set_verbosity_error()
        model = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)].from_pretrained(None, state_dict={}, **options)
    else:
        with torch.device("cuda"):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    if not all(parameter.is_cuda for parameter in model.parameters()):
        raise SystemExit("The model does not fit on these GPUs, and offloaded layers cannot train. Use more GPUs.")
    if arguments.gradient_checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    return model.train()


def train_step(model: Any, optimizer: Any, batches: torch.Tensor, bf16: bool, note: Callable[[str], None]) -> None:
    for index, batch in enumerate(batches, start=1):
        # DDP need only average the gradients once a step.
        with model.no_sync() if dist.is_initialized() and index < len(batches) else contextlib.nullcontext():
            with torch.autocast("cuda", torch.bfloat16, enabled=bf16):
                loss = model(input_ids=batch, labels=batch, use_cache=False).loss
            (loss / len(batches)).backward()
    note("after backward")
    optimizer.step()
    optimizer.zero_grad()
    note("after zero_grad")


def train(arguments: argparse.Namespace) -> None:
    torch.manual_seed(0)
    model = load(arguments)
    parameters, forward = model.num_parameters(), type(model).forward
    devices = {parameter.device for parameter in model.parameters()}
    shape = arguments.micro_steps, arguments.batch_size, arguments.sequence_length
    batches = torch.randint(model.get_input_embeddings().num_embeddings, shape, device=model.device)
    rows = []

    def add_row(moment: str, readers: Any = (torch.cuda.memory_allocated, torch.cuda.memory_reserved)) -> None:
        sizes = [sum(read(device) for device in devices) for read in readers]
        rows.append(f"{moment:26}" + "".join(f"{size / 1e9:14.2f}{size / parameters:13.2f}" for size in sizes))

    add_row("model")
    if dist.is_initialized():
        model = DistributedDataParallel(model)
        add_row("with DDP's buckets")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    with LineProfiler(train_step, forward) as profiler:
        for step in range(1, arguments.steps + 1):
            train_step(model, optimizer, batches, arguments.bf16, lambda at, step=step: add_row(f"step {step}, {at}"))
    add_row("peak", (torch.cuda.max_memory_allocated, torch.cuda.max_memory_reserved))

    if dist.is_initialized() and dist.get_rank() > 0:
        return
    profiler.print_stats(columns=("reserved", "at_peak"))
    where = f"rank 0 of {dist.get_world_size()}" if dist.is_initialized() else " + ".join(sorted(map(str, devices)))
    print(
        f"===== What the tables show =====\n\n{parameters:,} parameters on {where}\n",
        f"{'':26}{'Allocated GB':>14}{'B/parameter':>13}{'Reserved GB':>14}{'B/parameter':>13}",
        *rows,
        "\nA float32 parameter takes 4 bytes, its gradient 4 until zero_grad, and AdamW's state 8 from step 1.\n"
        "optimizer.step() takes 4 more while it runs, and DDP's buckets 4. Activations come on top, until backward().",
        sep="\n",
    )


def main() -> None:
    arguments = parse_arguments()
    if dist.is_torchelastic_launched():
        if int(os.environ["LOCAL_WORLD_SIZE"]) > (gpus := torch.cuda.device_count()):
            raise SystemExit(f"Each rank needs a GPU of its own. Use --nproc-per-node {gpus}.")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
    train(arguments)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
