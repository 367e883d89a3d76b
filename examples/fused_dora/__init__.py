"""A trainable DoRA layer on fused Triton kernels. examples/README.md describes it."""

from .layer import DoraFunction, DoraLinear

__all__ = ["DoraFunction", "DoraLinear"]
