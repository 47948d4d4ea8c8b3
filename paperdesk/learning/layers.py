"""Convolutions and an LSTM for several seeds. Each seed has a call of its own, since torch fuses only those."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .networks import uniform_init


class Convolutions(nn.Module):
    """From seeds × batch × height × width × channels to `width` features, with "same" padding and ReLU.

    Channels come last in memory, which is the faster layout on a CPU.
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
            sides, inputs = [math.ceil(side / stride) for side in sides], channels
        self.width = math.prod(sides) * inputs

    def forward(self, images: Tensor) -> Tensor:
        each_seed = each(images.permute(0, 1, 4, 2, 3))
        for kernels, biases, layout in zip(self.kernels, self.biases, self._strides_and_paddings, strict=True):
            arguments = zip(each_seed, each(kernels.permute(0, 1, 4, 2, 3)), each(biases), strict=True)
            each_seed = [torch.conv2d(image, kernel, bias, *layout).relu_() for image, kernel, bias in arguments]
        return torch.stack([image.permute(0, 2, 3, 1) for image in each_seed]).flatten(2)


class LSTM(nn.Module):
    """From seeds × batch × time × inputs to the last output."""

    def __init__(self, inputs: int, cells: int, generators: Sequence[torch.Generator]) -> None:
        super().__init__()
        shapes = (4 * cells, inputs), (4 * cells, cells), (4 * cells,), (4 * cells,)
        self.weights = nn.ParameterList(uniform_init(shape, cells, generators) for shape in shapes)
        self.width = cells

    def forward(self, windows: Tensor) -> Tensor:
        rest = windows.new_zeros(1, windows.shape[1], self.width)
        learns = torch.is_grad_enabled()
        lasts = [
            torch.lstm(window, (rest, rest), weights, True, 1, 0.0, learns, False, True)[1]
            for window, *weights in zip(windows, *map(each, self.weights), strict=True)
        ]
        return torch.cat(lasts)


def each(stacked: Tensor) -> Sequence[Tensor]:
    """Each seed's part. For one seed it is a view whose gradient needs no copying."""
    return stacked.unbind() if len(stacked) > 1 else [stacked.squeeze(0)]
