"""What the backward pass through frozen int8 weights allocates, inside bitsandbytes, beside the same MLP in fp16.

python examples/int8_backward.py                   # on a GPU
memprof --dry-run -l examples/int8_backward.py     # with no GPU, and so with no check of the gradient
"""

from __future__ import annotations

import argparse
import sys

import bitsandbytes as bnb
import torch
from bitsandbytes.autograd._functions import MatMul8bitLt
from torch import Tensor, nn

from line_memprof import LineProfiler, Profile, dry_run
from line_memprof.sizes import readable

TOLERANCE = 0.05  # rounding to 255 levels costs about 1% a layer; a wrong gradient is off by about 100%


def fp16_mlp(hidden: int, mlp: int) -> nn.Sequential:
    like = {"device": "cuda", "dtype": torch.float16}
    return nn.Sequential(nn.Linear(hidden, mlp, **like), nn.GELU(), nn.Linear(mlp, hidden, **like)).requires_grad_(
        False
    )


def to_int8(dense: nn.Module) -> nn.Module:
    if not isinstance(dense, nn.Linear):
        return dense
    layer = bnb.nn.Linear8bitLt(dense.in_features, dense.out_features, has_fp16_weights=False, device="meta")
    layer.weight = bnb.nn.Int8Params(dense.weight.data, requires_grad=False, has_fp16_weights=False)
    layer.bias = dense.bias
    return layer.cuda()  # this quantizes


def step(model: nn.Module, x: Tensor, grad_out: Tensor) -> Tensor:
    out = model(x)
    (grad_x,) = torch.autograd.grad(out, x, grad_out)
    return grad_x


def describe(form: str, model: nn.Module, stats: Profile) -> str:
    lines = [line for line in stats.to_dict()["lines"] if line["memory"] and line["memory"]["cuda:0"]["peak"]]
    if not lines:
        return f"{form}: see the warning above its tables."

    def peak(line: dict) -> int:
        return line["memory"]["cuda:0"]["peak"]

    weights = sum(parameter.nbytes for parameter in model.parameters())
    backward = next(line for line in lines if "autograd.grad" in line["source"])
    text = f"{form}: the weights take {readable(weights)}, and the backward pass peaks at {readable(peak(backward))}."
    if inside := [line for line in lines if line["function"] == "MatMul8bitLt.backward"]:
        line = max(inside, key=peak)
        text += f" This line takes {readable(peak(line))} in one call:\n    {line['source'].strip()}"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hidden", type=int, default=8192)
    parser.add_argument("--mlp", type=int, default=28672)
    parser.add_argument("--tokens", type=int, default=1024)
    arguments = parser.parse_args()
    if min(arguments.hidden, arguments.mlp, arguments.tokens) < 1:
        parser.error("Every size must be 1 or more.")
    if not torch.cuda.is_available():
        parser.exit(1, f"There is no GPU. Use a pretend one: memprof --dry-run -l {__file__}\n")

    torch.manual_seed(0)
    fp16 = fp16_mlp(arguments.hidden, arguments.mlp)
    int8 = nn.Sequential(*map(to_int8, fp16))
    x = torch.randn(arguments.tokens, arguments.hidden, device="cuda", dtype=torch.float16, requires_grad=True)
    grad_out = torch.randn_like(x)
    for model in (int8, fp16):
        step(model, x, grad_out)  # the first matrix products make cuBLAS's workspaces
    gradients, conclusions = {}, []
    for form, model, functions in (("fp16", fp16, []), ("int8", int8, [MatMul8bitLt.forward, MatMul8bitLt.backward])):
        with LineProfiler(step, *functions) as profiler:
            gradients[form] = step(model, x, grad_out)
        print(f"\n===== {form} =====\n")
        profiler.print_stats()
        conclusions.append(describe(form, model, profiler.get_stats()))

    print("===== What the tables show =====\n", *conclusions, sep="\n")
    print("\nThe backward pass has no int8 product: it makes an fp16 copy of each weight, one layer at a time.")
    if dry_run.is_active():
        print("The input's gradient was not checked: a dry run computes no values.")
        return
    error = ((gradients["int8"].float() - gradients["fp16"]).norm() / gradients["fp16"].float().norm()).item()
    if not error <= TOLERANCE:
        sys.exit(f"The input's gradient is {error:.2%} from fp16's, which is more than rounding explains.")
    print(f"The input's gradient matches fp16's: they are {error:.2%} apart.")


if __name__ == "__main__":
    main()
