"""What the policy-gradient algorithms share: a network with its optimiser, rollouts, and advantage estimates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from ..networks import adam_step
from .settings import GradientSettings


class Learner:
    """A network with an Adam optimiser, whose joint state can be saved and restored."""

    def __init__(self, network: nn.Module, settings: GradientSettings) -> None:
        self.network, self.settings = network, settings
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._means = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._steps = [parameter.new_zeros((), dtype=torch.float32) for parameter in self.parameters]

    def step(self, loss: Tensor, only: Sequence[int] | None = None) -> None:
        """Take one Adam step down the loss's clipped gradient. `only` limits it to the parameters at those indices."""
        indices = range(len(self.parameters)) if only is None else only
        all_grads = torch.autograd.grad(loss, [self.parameters[index] for index in indices], allow_unused=True)
        grads = {index: grad for index, grad in zip(indices, all_grads, strict=True) if grad is not None}
        scale = (self.settings.clip_norm / nn.utils.get_total_norm(grads.values())).clamp(max=1)
        parameters, means, squares, steps = (
            [tensors[index] for index in grads]
            for tensors in (self.parameters, self._means, self._squares, self._steps)
        )
        clipped = [torch.mul(grad, scale, out=torch.empty_like(self._means[index])) for index, grad in grads.items()]
        with torch.no_grad():
            adam_step(parameters, clipped, means, squares, steps, self.settings.learning_rate)

    def snapshot(self) -> dict[str, np.ndarray]:
        """Return the weights and the optimiser's state, from which `restore` resumes bit for bit."""
        return {name: tensor.numpy(force=True).copy() for name, tensor in self._tensors.items()}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        for name, tensor in self._tensors.items():
            tensor.copy_(torch.tensor(arrays[name]).reshape(tensor.shape))

    @property
    def _tensors(self) -> dict[str, Tensor]:
        optimiser = dict(enumerate([*self._means, *self._squares, *self._steps]))
        groups = {"network": self.network.state_dict(), "adam": optimiser}
        return {f"{group}.{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()}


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
