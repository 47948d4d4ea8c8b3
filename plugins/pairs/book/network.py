"""The Q-network that values being long, short or flat in any one pair of the book."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from paperdesk.learning.networks import MLP, StackedLinear, generators_for

from ..params import PairsParams
from .inputs import COST, POSITION, STATISTIC, input_names

ACTIONS = ("flat", "long", "short")  # long buys A and sells B
SIDES = np.array([0, 1, -1])  # the position that each action asks for


class BookNetwork(nn.Module):
    """A perceptron for each seed, with two things built in that the faint edge of real pairs could not teach it.

    To be short of a spread is to be long of its mirror image, so one output values both.
    And the position matters only through the known cost of changing it, and its return until the next open.
    """

    sides: Tensor
    mirror: Tensor

    def __init__(self, params: PairsParams, seeds: Sequence[int]) -> None:
        super().__init__()
        generators = generators_for(seeds)
        inputs = len(input_names(params)[:COST])
        self.body = MLP([inputs, *params.hidden], generators)
        self.head = StackedLinear(params.hidden[-1], 3, generators)
        self.dueling = params.dueling
        mirror = torch.ones(inputs)
        mirror[: STATISTIC - COST] = -1
        self.register_buffer("mirror", mirror, persistent=False)
        self.register_buffer("sides", torch.tensor(SIDES, dtype=torch.float32), persistent=False)

    def forward(self, states: Tensor) -> Tensor:
        inputs, cost, position = states[..., :COST], states[..., COST, None], states[..., POSITION, None]
        outputs = self.head.forward(self.body.forward(torch.cat([inputs, inputs * self.mirror], dim=1)))
        own, mirrored = outputs.chunk(2, dim=1)
        (flat, long, overnight), (other_flat, short, other_overnight) = own.split(1, -1), mirrored.split(1, -1)
        flat = flat + other_flat
        if self.dueling:
            long, short = flat + long, flat + short
        until_open = position * (overnight - other_overnight)
        return torch.cat([flat, long, short], dim=-1) + until_open - cost * (self.sides - position).abs()
