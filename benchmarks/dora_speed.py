"""Time and extra peak memory of DoRA's norm and layer. Run it on a real GPU: python benchmarks/dora_speed.py

Nothing is cached between calls. A time is the median over rounds, each of which gives every method in turn to
triton.testing.do_bench, which clears the GPU's cache before each call. `queued` is the time of a call that the host
has issued ahead of the GPU: where it is much lower, the host is the limit. `host` is the time to issue a call. The
peak is that of one call. `--host` takes the host's time alone. A dry run can too, less the driver's and cuBLAS's part.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import peft
import torch
import triton
from dora_accuracy import Case, peft_layer
from torch import Tensor, nn
from triton.testing import do_bench

from line_memprof import dry_run

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from fused_dora import DoraLinear
from fused_dora.norm import row_norm

SHAPES = ((8192, 28672), (28672, 8192), (4096, 4096))
Methods = dict[str, Callable[[], Any]]


def dense_norm(weight: Tensor, a: Tensor, b: Tensor, scaling: float) -> Tensor:
    return torch.linalg.norm(weight + scaling * (b @ a), dim=1)


def factored_norm(weight: Tensor, a: Tensor, b: Tensor, scaling: float) -> Tensor:
    squares = torch.linalg.vector_norm(weight, dim=1, dtype=torch.float32).square()
    projected = 2 * scaling * (weight @ a.T).float() + scaling**2 * (b @ (a @ a.T)).float()
    return (squares + (projected * b).sum(1)).sqrt()


def factored_layer(layer: DoraLinear, x: Tensor) -> Tensor:
    weight, a, b = layer.base.weight, layer.lora_a, layer.lora_b
    with torch.no_grad():
        norm = factored_norm(weight, a, b, layer.scaling)
    return (layer.magnitude / norm).to(x.dtype) * torch.addmm(x @ weight.T, x @ a.T, b.T, alpha=layer.scaling)


def norm_methods(case: Case) -> Methods:
    layer = peft_layer(case, "cuda").requires_grad_(False)
    dora, lora_a, lora_b = layer.lora_magnitude_vector["default"], layer.lora_A["default"], layer.lora_B["default"]
    weight, scaling = layer.base_layer.weight, layer.scaling["default"]
    operands = weight, lora_a.weight, lora_b.weight, scaling
    return {
        "copy of W": partial(torch.empty_like(weight).copy_, weight),
        "PEFT": lambda: dora.get_weight_norm(weight, dora.get_lora_weight(lora_a, lora_b), scaling),
        "torch.compile": partial(torch.compile(dense_norm, dynamic=False), *operands),
        "factored, in torch": partial(factored_norm, *operands),
        "fused": partial(row_norm, *operands),
    }


def layer_methods(case: Case, with_compiled: bool) -> Methods:
    x = torch.randn(case.tokens, case.inputs, device="cuda", dtype=case.dtype, requires_grad=True)
    grad = torch.randn(case.tokens, case.outputs, device="cuda", dtype=case.dtype)

    def step(layer: nn.Module, forward: Callable[..., Tensor] = nn.Module.__call__) -> Callable[[], Any]:
        leaves = [x, *(parameter for parameter in layer.parameters() if parameter.requires_grad)]
        return lambda: torch.autograd.grad(forward(layer, x), leaves, grad)

    dora = peft_layer(case, "cuda")
    fused = DoraLinear.from_peft(dora)
    methods = {"PEFT LoRA": step(peft_layer(case, "cuda", use_dora=False)), "PEFT DoRA": step(dora)}
    if with_compiled:
        methods["torch.compile"] = step(torch.compile(dora, dynamic=False))
        methods["factored, in torch"] = step(fused, factored_layer)
    return {**methods, "fused": step(fused)}


def extra_peak(work: Callable[[], Any]) -> int:
    work()  # compiles, and makes cuBLAS's workspaces
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return torch.cuda.max_memory_allocated() - before


def queued_time(work: Callable[[], Any]) -> float:
    times = []
    for _ in range(5):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(10**7)  # cycles: about 5 ms
        start.record()
        work()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times)


def host_times(methods: Methods, turns: int) -> dict[str, float]:
    """Milliseconds. A turn starts with an idle GPU and is short, so no call waits for room in the GPU's queue."""
    times: dict[str, list[float]] = {name: [] for name in methods}
    for _ in range(turns):
        for name, work in methods.items():
            torch.cuda.synchronize()
            for _ in range(5):
                start = time.perf_counter()
                work()
                times[name].append(1e3 * (time.perf_counter() - start))
    return {name: statistics.median(each) for name, each in times.items()}


def host_verdict() -> str:
    methods = layer_methods(Case(inputs=SHAPES[0][0], outputs=SHAPES[0][1]), with_compiled=False)
    lora, fused = host_times({name: methods[name] for name in ("PEFT LoRA", "fused")}, turns=400).values()
    outcome = "met" if fused <= 1.1 * lora else "MISSED"
    return f"{fused:.3f} ms, {fused / lora:.2f}x PEFT LoRA's {lora:.3f} (at most 1.1): {outcome}"


def compare(title: str, methods: Methods, rounds: int) -> dict[str, tuple[float, float]]:
    """Prints and returns each method's milliseconds and MB."""
    peaks = {name: extra_peak(work) / 1e6 for name, work in methods.items()}
    times: dict[str, list[float]] = {name: [] for name in methods}
    for _ in range(rounds):
        for name, work in methods.items():
            times[name].append(do_bench(work, return_mode="median"))
    print(f"\n{title}")
    for name, host in host_times(methods, turns=5).items():
        each = times[name]
        whole = f"{statistics.median(each):7.3f} ms ({min(each):.3f}-{max(each):.3f})"
        parts = f"queued {queued_time(methods[name]):7.3f} ms, host {host:6.3f} ms"
        print(f"  {name:20}{whole}, {parts},{peaks[name]:8.1f} MB", flush=True)
    return {name: (statistics.median(each), peaks[name]) for name, each in times.items()}


def verdict(fused: tuple[float, float], yardstick: str, its_time: float, most_ratio: float, most_mb: int) -> str:
    ratio, peak = fused[0] / its_time, fused[1]
    outcome = "met" if ratio <= most_ratio and peak <= most_mb else "MISSED"
    return f"{ratio:.2f}x {yardstick} (at most {most_ratio}), {peak:.1f} MB (at most {most_mb}): {outcome}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--host", action="store_true", help="only the host's time for the layer")
    arguments = parser.parse_args()
    rounds = arguments.rounds
    if not torch.cuda.is_available():
        parser.exit(1, "This benchmark needs a real GPU.\n")
    print(
        torch.cuda.get_device_name(), *(f"{one.__name__} {one.__version__}" for one in (torch, triton, peft)), sep=", "
    )

    torch.manual_seed(0)
    if arguments.host:
        return print(f"{'DRY RUN. ' * dry_run.is_active()}The layer's host time:", host_verdict())
    results = []
    for inputs, outputs in SHAPES:
        case, shape = Case(inputs=inputs, outputs=outputs), f"{inputs} inputs, {outputs} outputs"
        results += [
            compare(f"Norm, rank 16, {shape}", norm_methods(case), rounds),
            compare(f"Norm, rank 384, {shape}", norm_methods(replace(case, rank=384)), rounds),
            compare(f"Forward and backward, {case}", layer_methods(case, with_compiled=True), rounds),
        ]
    for change in ({"adapter_dtype": torch.float32}, {"rank": 384}, {"dropout": 0.1}, {"nf4": True}):
        case = Case(inputs=SHAPES[0][0], outputs=SHAPES[0][1], **change)
        compare(f"Forward and backward, {case}", layer_methods(case, with_compiled=False), rounds)

    low, high, layer = results[:3]
    print("\nTargets, at {} inputs and {} outputs. A copy is one read and one write.".format(*SHAPES[0]))
    print("  norm, rank 16: ", verdict(low["fused"], "one read of W", low["copy of W"][0] / 2, 1.25, 4))
    print("  norm, rank 384:", verdict(high["fused"], "torch.compile", high["torch.compile"][0], 0.75, 64))
    print("  layer, rank 16:", verdict(layer["fused"], "PEFT LoRA", layer["PEFT LoRA"][0], 1.15, 240))
    print("  its host time: ", host_verdict())


if __name__ == "__main__":
    main()
