"""A trainable DoRA layer on fused Triton kernels. docs/examples.md describes it."""

from .layer import DoraFunction, DoraLinear

__all__ = ["DoraFunction", "DoraLinear"]
