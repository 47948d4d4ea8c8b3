"""Soft actor-critic for discrete actions (Christodoulou, 2019), learning from remembered episodes."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from .learner import Learner
from .settings import GradientSettings

_FIELDS = ("states", "actions", "rewards", "real")
_MEMORY = 4_096  # episodes
_TRACKING = 0.05  # how far the target network moves toward the online one in each step


class DiscreteSAC(Learner):
    """`network(states)` gives a categorical policy, and two critics' values for each action: … × 2 × actions.

    `entropy` is the temperature, which stays fixed.
    """

    def __init__(self, network: nn.Module, settings: GradientSettings) -> None:
        super().__init__(network, settings)
        self._target = deepcopy(network).requires_grad_(False)
        self._memory: list[Tensor] = []

    def update(
        self, states: Tensor, actions: Tensor, rewards: Tensor, mask: Tensor, generator: np.random.Generator
    ) -> None:
        """Remember these episodes × steps, and replay `epochs` times as many. Padding is not `real`."""
        fresh = [states, actions, rewards, mask]
        pairs = zip(self._memory, fresh, strict=True)
        self._memory = [torch.cat(pair)[-_MEMORY:] for pair in pairs] if self._memory else fresh
        drawn = generator.integers(len(self._memory[0]), size=len(states) * self.settings.epochs)
        for rows in torch.from_numpy(drawn).split(self.settings.batch):
            self._learn(*(remembered[rows] for remembered in self._memory))

    def _learn(self, states: Tensor, actions: Tensor, rewards: Tensor, mask: Tensor) -> None:
        policy, q_values = self.network(states)

        def soft_value(q_values: Tensor) -> Tensor:
            return (policy.probs * q_values.amin(-2)).sum(-1) + self.settings.entropy * policy.entropy()

        with torch.no_grad():
            ahead = soft_value(self._target(states)[1]) * mask
            wanted = rewards + self.settings.discount * nn.functional.pad(ahead[:, 1:], (0, 1))
        chosen = q_values.take_along_dim(actions[..., None, None], dim=-1)[..., 0]
        errors = (chosen - wanted[..., None]).square().mean(-1)
        self.step((errors - soft_value(q_values.detach()))[mask].mean())
        with torch.no_grad():
            for target, online in zip(self._target.parameters(), self.network.parameters(), strict=True):
                target.lerp_(online, _TRACKING)

    def snapshot(self) -> dict[str, np.ndarray]:
        memory = {name: tensor.numpy(force=True) for name, tensor in zip(_FIELDS, self._memory, strict=False)}
        return super().snapshot() | memory

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        super().restore(arrays)
        self._memory = [torch.tensor(arrays[name], device=self._steps[0].device) for name in _FIELDS if name in arrays]

    @property
    def _tensors(self) -> dict[str, Tensor]:
        return super()._tensors | {f"target.{name}": tensor for name, tensor in self._target.state_dict().items()}
