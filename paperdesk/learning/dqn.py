"""The DQN update, for several seeds at once (Mnih et al., 2015; van Hasselt et al. and Wang et al., 2016)."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from .memory import Memory
from .networks import QNetwork, flatten
from .settings import DQNSettings

_FIRST_BETA = 0.4


class DQN:
    """Seeds share tensors and nothing else: each learns exactly as it would alone."""

    def __init__(self, network: QNetwork, state_size: int, settings: DQNSettings, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.online = network.to(device)
        self.target = deepcopy(self.online).requires_grad_(False)
        self.weights, self.target_weights = flatten(self.online), flatten(self.target)
        self.updates = 0
        self.memory = Memory(len(self.weights), settings.memory, state_size, settings.batch, settings.prioritised)

        self._parameters = list(self.online.parameters())
        self._moments = torch.zeros((2, *self.weights.shape), device=device)
        self._adam_steps = torch.zeros((), device=device)
        self._adam_state = [self._moments[0]], [self._moments[1]], [], [self._adam_steps]
        self._sampled = torch.from_numpy(self.memory.batch), torch.from_numpy(self.memory.weights)
        # On a CPU these are the memory's own buffers.
        self._batch, self._importance = (tensor.to(device) for tensor in self._sampled)
        self._columns = self._batch.split([state_size, state_size, 1, 1, 1], dim=-1)

    def q_values(self, states: np.ndarray) -> np.ndarray:
        """Seeds × accounts × actions."""
        with torch.no_grad():
            return self.online.forward(torch.from_numpy(states).to(self.device)).numpy(force=True)

    def update(self, draws: np.ndarray) -> np.ndarray:
        """One gradient step on the squared error, with a batch chosen by uniform `draws`. Returns the errors."""
        settings = self.settings
        self.memory.sample(draws, _FIRST_BETA + (1 - _FIRST_BETA) * min(self.updates / settings.beta_steps, 1))
        if self._batch is not self._sampled[0]:
            self._batch.copy_(self._sampled[0])
            self._importance.copy_(self._sampled[1])
        states, following, actions, rewards, goes_on = self._columns

        with torch.no_grad():
            ahead = self.target.forward(following)
            if settings.double:
                future = ahead.gather(-1, self.online.forward(following).argmax(-1, keepdim=True))
            else:
                future = ahead.amax(-1, keepdim=True)
        chosen = self.online.forward(states).gather(-1, actions.long())
        errors = chosen.detach() - torch.addcmul(rewards, goes_on, future, value=settings.discount)
        # The loss's slope is known, so autograd starts from it; the factor 2 / batch joins the clipping.
        slopes = errors * self._importance if settings.prioritised else errors
        gradients = torch.autograd.grad(chosen, self._parameters, slopes)
        self._descend(torch.cat([gradient.flatten(1) for gradient in gradients], dim=1), 2 / settings.batch)

        self.updates += 1
        if self.updates % settings.target_every == 0:
            self.target_weights.copy_(self.weights)
        errors = errors.numpy(force=True)
        if settings.prioritised:
            self.memory.reprioritise(errors)
        return errors

    def _descend(self, gradient: Tensor, scale: float) -> None:
        settings = self.settings
        gradient = gradient.renorm(2, 0, settings.clip_norm / scale).mul_(scale)
        if settings.optimiser == "sgd":
            self.weights.add_(gradient, alpha=-settings.learning_rate)
            return
        # torch's Adam class would load its compiler, which takes longer than a small training.
        adam(
            [self.weights], [gradient], *self._adam_state, fused=True, lr=settings.learning_rate,
            beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0.0, amsgrad=False, maximize=False,
        )  # fmt: skip

    def snapshot(self) -> dict[str, np.ndarray]:
        """All that `restore` needs to go on with the same bits."""
        arrays = {name: tensor.numpy(force=True).copy() for name, tensor in self._tensors.items()}
        counts = np.array([self.updates, self.memory.written])
        return arrays | {
            "counts": counts,
            "memory": self.memory.rows[:, : len(self.memory)],
            "trees": self.memory.trees,
        }

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self.updates, self.memory.written = arrays["counts"].tolist()
        self.memory.rows[:, : len(self.memory)], self.memory.trees[:] = arrays["memory"], arrays["trees"]
        for name, tensor in self._tensors.items():
            tensor.copy_(torch.tensor(arrays[name]).view_as(tensor))
        self._adam_steps.fill_(self.updates)

    @property
    def _tensors(self) -> dict[str, Tensor]:
        return {"weights": self.weights, "target": self.target_weights, "moments": self._moments}
