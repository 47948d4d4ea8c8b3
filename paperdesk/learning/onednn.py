"""Matrix products for wide layers through oneDNN, which on AMD processors is twice as fast as torch's usual MKL."""

from typing import Any

import torch
from torch import Tensor

_MIN_WEIGHTS = 100_000  # weights for one seed; below this the call costs more than it saves


def is_wide(weight: Tensor) -> bool:
    """Return whether `WideProduct` can multiply by these weights, and would be faster than `torch.bmm`."""
    on_cpu = weight.is_cpu and weight.dtype == torch.float32
    return weight.shape[1] * weight.shape[2] >= _MIN_WEIGHTS and on_cpu and torch.backends.mkldnn.is_available()


class WideProduct(torch.autograd.Function):
    """A batched matrix product like `torch.bmm`, whose forward and backward passes run in oneDNN."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _product(inputs, weight)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor]:
        inputs, weight = ctx.saved_tensors
        inputs_grad = _product(grads[0], weight.mT) if ctx.needs_input_grad[0] else None
        return inputs_grad, _product(inputs.mT, grads[0])


def _product(left: Tensor, right: Tensor) -> Tensor:
    linear: Any = torch.ops.mkldnn._linear_pointwise  # private, so pyproject.toml bounds torch to one minor release
    products = [linear(a, b.T, None, "none", [], "") for a, b in zip(left, right, strict=True)]
    return torch.stack(products) if len(products) > 1 else products[0][None]
