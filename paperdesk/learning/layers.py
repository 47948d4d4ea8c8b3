"""Convolutions and an LSTM for several seeds. Each seed is a separate call, since torch's fast kernels need that."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .networks import uniform_init


class Convolutions(nn.Module):
    """Convolutional layers, with "same" padding and ReLU, from seeds × batch × height × width × channels to features.

    Each seed is a separate call, which torch's fast kernels need. Channels come last in memory,
    which is the faster layout on a CPU.
    """

    def __init__(
        self,
        image: tuple[int, int, int],
        layers: Sequence[tuple[int, int, int]],  # channels, kernel and stride
        generators: Sequence[torch.Generator],
    ) -> None:
        super().__init__()
        *sides, inputs = image
        self.kernels, self.biases = nn.ParameterList(), nn.ParameterList()
        self._strides_and_paddings: list[tuple[int, list[int]]] = []
        for channels, kernel, stride in layers:
            fan_in = kernel * kernel * inputs
            self.kernels.append(uniform_init((channels, kernel, kernel, inputs), fan_in, generators))
            self.biases.append(uniform_init((channels,), fan_in, generators))
            paddings = [math.ceil((kernel - (side % stride or stride)) / 2) for side in sides]
            self._strides_and_paddings.append((stride, paddings))
            sides = [math.ceil(side / stride) for side in sides]
            inputs = channels
        self.width = math.prod(sides) * inputs  # the number of output features

    def forward(self, images: Tensor) -> Tensor:
        maps = _per_seed(images.permute(0, 1, 4, 2, 3))
        for kernels, biases, layout in zip(self.kernels, self.biases, self._strides_and_paddings, strict=True):
            arguments = zip(maps, _per_seed(kernels.permute(0, 1, 4, 2, 3)), _per_seed(biases), strict=True)
            maps = [torch.conv2d(image, kernel, bias, *layout).relu_() for image, kernel, bias in arguments]
        return torch.stack([image.permute(0, 2, 3, 1) for image in maps]).flatten(2)


class LSTM(nn.Module):
    """A one-layer LSTM for each seed, which reads seeds × batch × time × inputs and returns its last output."""

    def __init__(self, inputs: int, cells: int, generators: Sequence[torch.Generator]) -> None:
        super().__init__()
        shapes = (4 * cells, inputs), (4 * cells, cells), (4 * cells,), (4 * cells,)
        self.weights = nn.ParameterList(uniform_init(shape, cells, generators) for shape in shapes)
        self.width = cells

    def forward(self, windows: Tensor) -> Tensor:
        state = (windows.new_zeros(1, windows.shape[1], self.width),) * 2  # hidden and cell
        options: dict[str, Any] = {"has_biases": True, "num_layers": 1, "dropout": 0.0, "bidirectional": False}
        last_outputs = [
            torch.lstm(window, state, weights, train=torch.is_grad_enabled(), batch_first=True, **options)[1]
            for window, *weights in zip(windows, *map(_per_seed, self.weights), strict=True)
        ]
        return torch.cat(last_outputs)


def _per_seed(stacked: Tensor) -> Sequence[Tensor]:
    """Split a tensor along its seed dimension. A single seed gets a view, whose gradient needs no copying."""
    return stacked.unbind() if len(stacked) > 1 else [stacked.squeeze(0)]
