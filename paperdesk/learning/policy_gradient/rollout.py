"""The experience from which an on-policy algorithm learns, and the estimate of its advantages."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Rollout:
    """The states that a policy met, with its actions and their advantages. A row is a step, or a whole padded episode.

    The network's distribution and its value both have the batch shape of `advantages`.
    """

    states: Tensor  # whatever the network reads: observations, or indices into a panel that it looks up
    actions: Tensor
    advantages: Tensor
    returns: Tensor  # the critic's targets
    mask: Tensor | None = None  # False for the padding after a short episode

    def __len__(self) -> int:
        return len(self.advantages)

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, **{name: values[rows] for name, values in vars(self).items() if values is not None})

    def mean(self, values: Tensor) -> Tensor:
        """Return the mean of a value for each step, leaving out the padding."""
        return values.mean() if self.mask is None else values[self.mask].mean()

    def normalised(self) -> Self:
        """Return the rollout with its advantages scaled to mean 0 and standard deviation 1."""
        centred = self.advantages - self.mean(self.advantages)
        return replace(self, advantages=centred / (self.mean(centred.square()).sqrt() + 1e-8))

    def batches(self, size: int, epochs: int, generator: np.random.Generator) -> Iterator[Tensor]:
        """Yield the row indices of each minibatch, shuffling the rows afresh for each epoch."""
        for _ in range(epochs):
            yield from torch.from_numpy(generator.permutation(len(self))).split(size)


def estimate_advantages(
    rewards: Tensor, values: Tensor, done: Tensor, discount: float, gae: float, last_value: Tensor | float = 0.0
) -> tuple[Tensor, Tensor]:
    """Return generalised advantage estimates (Schulman et al., 2016) and the critic's targets. Time is the last axis.

    `last_value` is the value of the state after the last step. With `gae` = 1, the targets are plain discounted sums.
    """
    advantages = torch.empty_like(values)
    next_value = last_value
    advantage = 0.0
    for step in reversed(range(values.shape[-1])):
        next_discount = discount * ~done[..., step]
        td_error = rewards[..., step] + next_discount * next_value - values[..., step]
        advantages[..., step] = advantage = td_error + next_discount * gae * advantage
        next_value = values[..., step]
    return advantages, advantages + values
