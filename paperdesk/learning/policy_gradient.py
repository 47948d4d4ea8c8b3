"""Policy-gradient algorithms, for any network that maps states to an action distribution and a value.

They are REINFORCE (Williams, 1992), A2C (Mnih et al., 2016), PPO (Schulman et al., 2017), TRPO (Schulman et al., 2015)
and discrete SAC (Christodoulou, 2019).
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution, kl_divergence
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import parameters_to_vector

from .device import upload
from .networks import adam_step
from .settings import GradientSettings

# TRPO's conjugate gradients and line search.
_DAMPING = 0.1
_CONJUGATE_STEPS = 10
_FISHER_STRIDE = 5
_BACKTRACK_RATIO, _MAX_BACKTRACKS = 0.8, 10

# SAC's replay buffer and target network.
_BUFFER_KEYS = ("states", "actions", "rewards", "real")  # in a checkpoint; the last is the mask
_BUFFER_EPISODES = 4_096
_TAU = 0.05  # how far the target network moves toward the online one in each step


@contextmanager
def twice_differentiable() -> Iterator[None]:
    """Keep torch from fused attention and from cuDNN inside the block, since they have no second derivatives.

    The setting is the whole process's, so enter the block before several threads begin to learn.
    """
    with sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(enabled=False):
        yield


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
        state = self.parameters, self._means, self._squares, self._steps
        parameters, means, squares, steps = ([tensors[index] for index in grads] for tensors in state)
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

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return replace(self, **{name: values[rows] for name, values in vars(self).items() if values is not None})

    def mean(self, values: Tensor) -> Tensor:
        """Return the mean of a value for each step, leaving out the padding."""
        return values.mean() if self.mask is None else values.where(self.mask, 0).sum() / self.mask.sum()

    def normalised(self) -> Self:
        """Return the rollout with its advantages scaled to mean 0 and standard deviation 1."""
        centred = self.advantages - self.mean(self.advantages)
        return replace(self, advantages=centred / (self.mean(centred.square()).sqrt() + 1e-8))

    def batches(self, size: int, epochs: int, generator: np.random.Generator) -> Iterator[Tensor]:
        """Yield the row indices of each minibatch, shuffling the rows afresh for each epoch."""
        for _ in range(epochs):
            yield from upload(generator.permutation(len(self)), self.advantages.device).split(size)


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


class OnPolicy(Learner):
    """The base of the algorithms that learn only from the rollout that the current policy has just played.

    The network is any module for which `network(states)` gives a torch distribution and a value. An update must come
    straight after its rollout, since it assumes that the current network is the policy that acted.
    """

    def update(self, rollout: Rollout, generator: np.random.Generator) -> None:
        self._learn(rollout.normalised() if self.settings.normalise else rollout, generator)

    def _learn(self, rollout: Rollout, generator: np.random.Generator) -> None:
        raise NotImplementedError

    def _objective(self, rollout: Rollout, policy: Distribution, surrogates: Tensor) -> Tensor:
        bonus = self.settings.entropy
        return rollout.mean(surrogates + bonus * policy.entropy() if bonus else surrogates)

    def _value_loss(self, rollout: Rollout, values: Tensor) -> Tensor:
        return self.settings.value_weight * rollout.mean((values - rollout.returns).square())


class Reinforce(OnPolicy):
    """REINFORCE takes one step along the plain policy gradient. It trains no critic, so give returns as advantages."""

    def _learn(self, rollout: Rollout, generator: np.random.Generator) -> None:
        policy, _ = self.network(rollout.states)
        self.step(-self._objective(rollout, policy, policy.log_prob(rollout.actions) * rollout.advantages))


class A2C(OnPolicy):
    """Advantage actor-critic takes one gradient step for each rollout, on the actor and the critic together."""

    def _learn(self, rollout: Rollout, generator: np.random.Generator) -> None:
        policy, values = self.network(rollout.states)
        surrogates = policy.log_prob(rollout.actions) * rollout.advantages
        self.step(self._value_loss(rollout, values) - self._objective(rollout, policy, surrogates))


class PPO(OnPolicy):
    """PPO takes many minibatch steps, with no gain from changing an action's probability by more than `clip`."""

    def _learn(self, rollout: Rollout, generator: np.random.Generator) -> None:
        settings = self.settings
        with torch.no_grad():
            old_log_probs = self.network(rollout.states)[0].log_prob(rollout.actions)
        for rows in rollout.batches(settings.batch, settings.epochs, generator):
            batch = rollout[rows]
            policy, values = self.network(batch.states)
            ratios = (policy.log_prob(batch.actions) - old_log_probs[rows]).exp()
            clipped = ratios.clamp(1 - settings.clip, 1 + settings.clip)
            surrogates = torch.minimum(ratios * batch.advantages, clipped * batch.advantages)
            self.step(self._value_loss(batch, values) - self._objective(batch, policy, surrogates))


class TRPO(OnPolicy):
    """TRPO takes the longest natural-gradient step within `kl_limit`. Adam fits the critic's own parameters."""

    def _learn(self, rollout: Rollout, generator: np.random.Generator) -> None:
        with twice_differentiable():
            critic_indices = self._update_actor(rollout)
        if not critic_indices:
            return
        for rows in rollout.batches(self.settings.batch, self.settings.epochs, generator):
            batch = rollout[rows]
            self.step(self._value_loss(batch, self.network(batch.states)[1]), only=critic_indices)

    def _update_actor(self, rollout: Rollout) -> list[int]:
        """Take the trust-region step, and return the indices of the parameters on which the policy does not depend."""
        old_policy = self.network(rollout.states)[0]
        log_probs = old_policy.log_prob(rollout.actions)

        def objective_of(policy: Distribution, new_log_probs: Tensor) -> Tensor:
            return self._objective(rollout, policy, (new_log_probs - log_probs.detach()).exp() * rollout.advantages)

        objective = objective_of(old_policy, log_probs)
        # Fisher-vector products take most of the time, and a fifth of the rows estimate them well enough.
        sample = rollout[:: _FISHER_STRIDE if len(rollout) >= _FISHER_STRIDE * 20 else 1]
        with torch.no_grad():
            old_sample_policy = self.network(sample.states)[0]
        kl = sample.mean(kl_divergence(old_sample_policy, self.network(sample.states)[0]))
        kl_grads = torch.autograd.grad(kl, self.parameters, create_graph=True, allow_unused=True)
        actor = [parameter for parameter, grad in zip(self.parameters, kl_grads, strict=True) if grad is not None]
        flat_kl_grad = torch.cat([grad.flatten() for grad in kl_grads if grad is not None])

        def flat_grad(value: Tensor) -> Tensor:
            parts = torch.autograd.grad(value, actor, retain_graph=True, materialize_grads=True)
            return torch.cat([part.flatten() for part in parts])

        def fisher_product(vector: Tensor) -> Tensor:
            return flat_grad(flat_kl_grad @ vector) + _DAMPING * vector

        gradient = flat_grad(objective)
        direction = _conjugate_gradient(fisher_product, gradient)
        # Conjugate gradients leave direction·F·direction equal to direction·gradient.
        step = direction * (2 * self.settings.kl_limit / (direction @ gradient).clamp(min=1e-12)).sqrt()
        with torch.no_grad():
            start = parameters_to_vector(actor)
            for backtracks in range(_MAX_BACKTRACKS):
                _assign(actor, start + step * _BACKTRACK_RATIO**backtracks)
                policy = self.network(rollout.states)[0]
                is_near = rollout.mean(kl_divergence(old_policy, policy)) <= self.settings.kl_limit
                if is_near and objective_of(policy, policy.log_prob(rollout.actions)) > objective:
                    break
            else:
                _assign(actor, start)
        return [index for index, grad in enumerate(kl_grads) if grad is None]


ON_POLICY: dict[str, type[OnPolicy]] = {"reinforce": Reinforce, "a2c": A2C, "ppo": PPO, "trpo": TRPO}


def _conjugate_gradient(product: Callable[[Tensor], Tensor], target: Tensor) -> Tensor:
    """Return the x for which the linear map `product(x)` is near `target`, by the conjugate gradient method."""
    solution = torch.zeros_like(target)
    residual = direction = target
    for _ in range(_CONJUGATE_STEPS):
        error = residual @ residual
        if error < 1e-12:
            break
        image = product(direction)
        length = error / (direction @ image)
        solution = solution + length * direction
        residual = residual - length * image
        direction = residual + (residual @ residual) / error * direction
    return solution


def _assign(parameters: list[torch.nn.Parameter], vector: Tensor) -> None:
    parts = vector.split([parameter.numel() for parameter in parameters])
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.copy_(part.view_as(parameter))


class DiscreteSAC(Learner):
    """Soft actor-critic for discrete actions, learning from stored episodes, with `entropy` as its fixed temperature.

    `network(states)` returns a categorical policy, and two critics' values for each action: … × 2 × actions.
    """

    def __init__(self, network: nn.Module, settings: GradientSettings) -> None:
        super().__init__(network, settings)
        self._target = deepcopy(network).requires_grad_(False)
        self._buffer: list[Tensor] = []

    def update(
        self, states: Tensor, actions: Tensor, rewards: Tensor, mask: Tensor, generator: np.random.Generator
    ) -> None:
        """Store these episodes × steps, then learn from `epochs` times as many stored ones. `mask` is 0 on padding."""
        episodes = [states, actions, rewards, mask]
        if self._buffer:
            episodes = [torch.cat(pair)[-_BUFFER_EPISODES:] for pair in zip(self._buffer, episodes, strict=True)]
        self._buffer = episodes
        sampled = generator.integers(len(self._buffer[0]), size=len(states) * self.settings.epochs)
        for rows in upload(sampled, states.device).split(self.settings.batch):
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
        self.step((squared_errors - soft_value(q_values.detach())).where(mask, 0).sum() / mask.sum())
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
