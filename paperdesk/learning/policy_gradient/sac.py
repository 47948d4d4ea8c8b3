"""Soft actor-critic for discrete actions (Christodoulou, 2019), learning from a replay buffer of whole episodes."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from .learner import Learner
from .settings import GradientSettings

_BUFFER_KEYS = ("states", "actions", "rewards", "real")  # in a checkpoint; the last is the mask
_BUFFER_EPISODES = 4_096
_TAU = 0.05  # how far the target network moves toward the online one in each step


class DiscreteSAC(Learner):
    """Soft actor-critic for discrete actions, with the setting `entropy` as its fixed temperature.

    `network(states)` returns a categorical policy, and two critics' values for each action: … × 2 × actions.
    """

    def __init__(self, network: nn.Module, settings: GradientSettings) -> None:
        super().__init__(network, settings)
        self._target = deepcopy(network).requires_grad_(False)
        self._buffer: list[Tensor] = []

    def update(
        self, states: Tensor, actions: Tensor, rewards: Tensor, mask: Tensor, generator: np.random.Generator
    ) -> None:
        """Store these episodes × steps, and learn from `epochs` times as many. `mask` is False on padding."""
        episodes = [states, actions, rewards, mask]
        if self._buffer:
            episodes = [torch.cat(pair)[-_BUFFER_EPISODES:] for pair in zip(self._buffer, episodes, strict=True)]
        self._buffer = episodes
        sampled = generator.integers(len(self._buffer[0]), size=len(states) * self.settings.epochs)
        for rows in torch.from_numpy(sampled).split(self.settings.batch):
            self._learn(*(stored[rows] for stored in self._buffer))

    def _learn(self, states: Tensor, actions: Tensor, rewards: Tensor, mask: Tensor) -> None:
        policy, q_values = self.network(states)

        def soft_value(q_values: Tensor) -> Tensor:
            return (policy.probs * q_values.amin(-2)).sum(-1) + self.settings.entropy * policy.entropy()

        with torch.no_grad():
            values = soft_value(self._target(states)[1]) * mask
            targets = rewards + self.settings.discount * nn.functional.pad(values[:, 1:], (0, 1))
        chosen = q_values.take_along_dim(actions[..., None, None], dim=-1)[..., 0]
        squared_errors = (chosen - targets[..., None]).square().mean(-1)
        self.step((squared_errors - soft_value(q_values.detach()))[mask].mean())
        with torch.no_grad():
            for target, online in zip(self._target.parameters(), self.network.parameters(), strict=True):
                target.lerp_(online, _TAU)

    def snapshot(self) -> dict[str, np.ndarray]:
        buffer = {name: tensor.numpy(force=True) for name, tensor in zip(_BUFFER_KEYS, self._buffer, strict=False)}
        return super().snapshot() | buffer

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        super().restore(arrays)
        device = self.parameters[0].device
        self._buffer = [torch.tensor(arrays[name], device=device) for name in _BUFFER_KEYS if name in arrays]

    @property
    def _tensors(self) -> dict[str, Tensor]:
        return super()._tensors | {f"target.{name}": tensor for name, tensor in self._target.state_dict().items()}
