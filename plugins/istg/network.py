"""The ISTG network: the source's three convolutions or none, dense layers, and a value for each action."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from paperdesk.learning.holding import HoldingHead
from paperdesk.learning.networks import MLP, Convolutions, QNetwork, generators_for

from .params import IstgParams
from .states import STEPS

_KERNELS, _STRIDES = (8, 4, 3), (4, 2, 1)


class IstgNetwork(nn.Module):
    def __init__(self, params: IstgParams, features: int, cost: float, seeds: Sequence[int]) -> None:
        super().__init__()
        generators, self.seeds = generators_for(seeds), len(seeds)
        self.convolutions, width = nn.Flatten(2), params.days * features * params.frames
        if params.channels:
            layers = list(zip(params.channels, _KERNELS, _STRIDES, strict=True))
            self.convolutions = Convolutions((params.days, features, params.frames), layers, generators)
            width = self.convolutions.width
        self.dense = MLP([width, *params.hidden], generators)
        if params.head == "holding":
            self.head = HoldingHead(params.hidden[-1], cost, generators)
        else:
            self.head = QNetwork(nn.Identity(), params.hidden[-1], len(STEPS), params.dueling, generators)

    def forward(self, frames: Tensor, held: Tensor, targets: Tensor, masks: Tensor) -> Tensor:
        features = self.dense.forward(self.convolutions.forward(frames))
        if isinstance(self.head, HoldingHead):
            return self.head.forward(features, held, targets) + masks
        return self.head.forward(features) + masks

    def vote(self, inputs: tuple[np.ndarray, ...]) -> np.ndarray:
        """The seeds' mean values for one batch, rounded so that the batch's size cannot matter."""
        tensors = (torch.from_numpy(part).double().expand(self.seeds, *part.shape) for part in inputs)
        return self.forward(*tensors).numpy().mean(axis=0).round(9)
