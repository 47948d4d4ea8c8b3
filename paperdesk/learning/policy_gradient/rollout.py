"""What a policy did and what came of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Rollout:
    """Rows are steps, or whole episodes with their steps in a second dimension.

    The network's distribution has the batch shape of `advantages`, and its value has that shape too.
    """

    states: Tensor  # whatever the network reads: observations, or places in a panel that it looks up
    actions: Tensor
    advantages: Tensor
    returns: Tensor  # what the value should have been
    mask: Tensor | None = None  # False for the padding after a short episode

    def __len__(self) -> int:
        return len(self.advantages)

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, **{name: values[rows] for name, values in vars(self).items() if values is not None})

    def mean(self, values: Tensor) -> Tensor:
        """Over the real steps."""
        return values.mean() if self.mask is None else values[self.mask].mean()

    def normalised(self) -> Self:
        centred = self.advantages - self.mean(self.advantages)
        return replace(self, advantages=centred / (self.mean(centred.square()).sqrt() + 1e-8))

    def batches(self, size: int, epochs: int, generator: np.random.Generator) -> Iterator[Tensor]:
        """Row numbers, shuffled afresh for each pass."""
        for _ in range(epochs):
            yield from torch.from_numpy(generator.permutation(len(self))).split(size)


def estimate_advantages(
    rewards: Tensor, values: Tensor, ended: Tensor, discount: float, gae: float, last_value: Tensor | float = 0.0
) -> tuple[Tensor, Tensor]:
    """Generalised advantages (Schulman et al., 2016) and returns. Time is the last dimension.

    `last_value` is that of the state after the last step. With `gae` = 1, returns are plain discounted sums.
    """
    advantages, following, running = torch.empty_like(values), last_value, 0.0
    for step in reversed(range(values.shape[-1])):
        goes_on = discount * ~ended[..., step]
        surprise = rewards[..., step] + goes_on * following - values[..., step]
        advantages[..., step] = running = surprise + goes_on * gae * running
        following = values[..., step]
    return advantages, advantages + values
