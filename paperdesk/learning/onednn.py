"""A wide layer's products through oneDNN, which on AMD processors is twice as fast as torch's usual MKL."""

from typing import Any

import torch
from torch import Tensor

_WIDE = 100_000  # weights for one seed; below this the call costs more than it saves


def is_wide(weight: Tensor) -> bool:
    on_cpu = weight.is_cpu and weight.dtype == torch.float32
    return weight.shape[1] * weight.shape[2] >= _WIDE and on_cpu and torch.backends.mkldnn.is_available()


class WideProduct(torch.autograd.Function):
    """`torch.bmm`."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _product(inputs, weight)

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor | None, Tensor]:
        (inputs, weight), (slope,) = ctx.saved_tensors, slopes
        return _product(slope, weight.mT) if ctx.needs_input_grad[0] else None, _product(inputs.mT, slope)


def _product(left: Tensor, right: Tensor) -> Tensor:
    linear: Any = torch.ops.mkldnn._linear_pointwise
    each_seed = [linear(a, b.T, None, "none", [], "") for a, b in zip(left, right, strict=True)]
    return torch.stack(each_seed) if len(each_seed) > 1 else each_seed[0][None]
