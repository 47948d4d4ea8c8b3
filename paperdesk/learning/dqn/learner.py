"""The DQN update, for several seeds at once (Mnih et al., 2015; van Hasselt et al. and Wang et al., 2016)."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from ..networks import flatten_parameters
from .env import VectorEnv
from .replay_buffer import ReplayBuffer
from .settings import DQNSettings

_FIRST_BETA = 0.4


class DQN:
    """Seeds share tensors and nothing else: each learns exactly as it would alone.

    A network masks an action by giving it a value of minus infinity.
    """

    def __init__(self, network: nn.Module, environment: VectorEnv, settings: DQNSettings, device: torch.device) -> None:
        self.settings, self.device, self.environment = settings, device, environment
        self.online = network.to(device)
        self.target = deepcopy(self.online).requires_grad_(False)
        self.weights, self.target_weights = flatten_parameters(self.online), flatten_parameters(self.target)
        # What is validated and, in the end, trades.
        self.eval_network, self.eval_weights = (
            (self.target, self.target_weights) if settings.averaging else (self.online, self.weights)
        )
        self.updates = 0
        size = environment.state_size
        self.replay_buffer = ReplayBuffer(
            len(self.weights), settings.memory, size, settings.batch, settings.prioritised
        )

        self._parameters = list(self.online.parameters())
        self._gradient = torch.zeros_like(self.weights)
        self._moments = torch.zeros((2, *self.weights.shape), device=device)
        self._adam_steps = torch.zeros((), device=device)
        self._adam_state = [self._moments[0]], [self._moments[1]], [], [self._adam_steps]
        self._states, self._following, *self._outcome = np.split(
            self.replay_buffer.batch, np.cumsum([size, size, 1, 1]), -1
        )

    def q_values(self, network: nn.Module, inputs: tuple[np.ndarray, ...]) -> np.ndarray:
        """Seeds × accounts × actions."""
        with torch.no_grad():
            return network.forward(*self._on_device(*inputs)).numpy(force=True)

    def update(self, draws: np.ndarray) -> np.ndarray:
        """One gradient step, with a batch chosen by uniform `draws`. Returns the errors."""
        settings = self.settings
        self.replay_buffer.sample(draws, _FIRST_BETA + (1 - _FIRST_BETA) * min(self.updates / settings.beta_steps, 1))
        known = self.environment.known_values(self._states, self._following)
        values, errors = self._bootstrap() if known is None else self._compare(known)

        # The loss's slope is known, so autograd starts from it; the factor 2 / batch joins the clipping.
        slopes = errors if settings.loss == "squared" else errors.tanh() / 2
        if settings.prioritised:
            slopes = slopes * self._on_device(self.replay_buffer.importance_weights)[0]
        gradients = torch.autograd.grad(values, self._parameters, slopes)
        torch.cat([gradient.flatten(1) for gradient in gradients], dim=1, out=self._gradient)
        self._descend(2 / slopes[0].numel())

        self.updates += 1
        if settings.averaging:
            self.target_weights.lerp_(self.weights, 1 / min(self.updates, settings.averaging))
        elif self.updates % settings.target_every == 0:
            self.target_weights.copy_(self.weights)
        errors = (errors if known is None else errors.abs().mean(-1, keepdim=True)).numpy(force=True)
        if settings.prioritised:
            self.replay_buffer.update_priorities(errors)
        return errors

    def _bootstrap(self) -> tuple[Tensor, Tensor]:
        """The values of the actions taken, and their errors against the reward and the next state's value."""
        inputs, (actions, rewards, not_done) = self.environment.inputs, self._on_device(*self._outcome)
        with torch.no_grad():
            next_states = self._on_device(*inputs(self._following))
            ahead = self.target.forward(*next_states)
            if self.settings.double:
                future = ahead.gather(-1, self.online.forward(*next_states).argmax(-1, keepdim=True))
            else:
                future = ahead.amax(-1, keepdim=True)
        chosen = self.online.forward(*self._on_device(*inputs(self._states))).gather(-1, actions.long())
        return chosen, chosen.detach() - torch.addcmul(rewards, not_done, future, value=self.settings.discount)

    def _compare(self, known: np.ndarray) -> tuple[Tensor, Tensor]:
        values = self.online.forward(*self._on_device(*self.environment.inputs(self._states)))
        return values, (values.detach() - self._on_device(known)[0]).nan_to_num(neginf=0)

    def _descend(self, scale: float) -> None:
        settings, gradient = self.settings, self._gradient
        gradient.renorm_(2, 0, settings.clip_norm / scale).mul_(scale)
        if settings.weight_decay:
            self.weights.mul_(1 - settings.learning_rate * settings.weight_decay)
        if settings.optimiser == "sgd":
            self.weights.add_(gradient, alpha=-settings.learning_rate)
            return
        # torch's Adam class would load its compiler, which takes longer than a small training.
        adam(
            [self.weights], [gradient], *self._adam_state, fused=True, lr=settings.learning_rate,
            beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0.0, amsgrad=False, maximize=False,
        )  # fmt: skip

    def _on_device(self, *arrays: np.ndarray) -> list[Tensor]:
        return [torch.from_numpy(array).to(self.device) for array in arrays]

    def snapshot(self) -> dict[str, np.ndarray]:
        """All that `restore` needs to go on with the same bits."""
        arrays = {name: tensor.numpy(force=True).copy() for name, tensor in self._tensors.items()}
        counts = np.array([self.updates, self.replay_buffer.written])
        memory = {
            "counts": counts,
            "memory": self.replay_buffer.rows[:, : len(self.replay_buffer)],
            "trees": self.replay_buffer.trees,
        }
        return arrays | memory | self.environment.checkpoint_arrays

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self.updates, self.replay_buffer.written = arrays["counts"].tolist()
        self.replay_buffer.rows[:, : len(self.replay_buffer)], self.replay_buffer.trees[:] = (
            arrays["memory"],
            arrays["trees"],
        )
        for name, tensor in self._tensors.items():
            tensor.copy_(torch.tensor(arrays[name]).view_as(tensor))
        for name, array in self.environment.checkpoint_arrays.items():
            array[...] = arrays[name]
        self._adam_steps.fill_(self.updates)

    @property
    def _tensors(self) -> dict[str, Tensor]:
        return {"weights": self.weights, "target": self.target_weights, "moments": self._moments}
