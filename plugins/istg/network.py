"""The ISTG agent's Q-network."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from paperdesk.learning.networks import MLP, Convolutions, HoldingHead, QNetwork, generators_for

from .params import IstgParams
from .states import STEPS

DECIMALS = 9  # of Q-values in trading; later digits depend on the machine and on the size of the batch
_KERNELS, _STRIDES = (8, 4, 3), (4, 2, 1)
_INPUTS_AT_ONCE = 25_000


class IstgNetwork(nn.Module):
    """A Q-network over frames of one stock's features: three optional convolutions, as in the paper, then an MLP."""

    def __init__(self, params: IstgParams, features: int, cost: float, seeds: Sequence[int]) -> None:
        super().__init__()
        generators = generators_for(seeds)
        self.params, self.seeds = params, len(seeds)
        self.convolutions = nn.Flatten(2)
        width = params.days * features * params.frames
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

    def mean_q_values(self, inputs: tuple[np.ndarray, ...]) -> np.ndarray:
        """Return the seeds' mean Q-values for one batch, rounded so that the batch's size cannot change them."""
        return self.q_values(inputs).mean(axis=0).round(DECIMALS)

    def q_values(self, inputs: tuple[np.ndarray, ...], actions: slice = slice(None)) -> np.ndarray:
        """Return each seed's Q-values of some actions for one batch, in parts that fit the processor's cache."""
        if isinstance(self.head, HoldingHead):  # it values each action by itself, so the others can be left out
            frames, held, targets, masks = inputs
            inputs, actions = (frames, held, targets[:, actions], masks[:, actions]), slice(None)
        size = max(_INPUTS_AT_ONCE // inputs[0][0].size, 1)

        def compute(start: int) -> np.ndarray:
            parts = (torch.from_numpy(each[start : start + size]).double() for each in inputs)
            return self.forward(*(part.expand(self.seeds, *part.shape) for part in parts)).numpy()[..., actions]

        return np.concatenate([compute(start) for start in range(0, len(inputs[0]), size)], axis=1)
