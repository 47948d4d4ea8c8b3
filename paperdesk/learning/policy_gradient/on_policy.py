"""REINFORCE (Williams, 1992), A2C (Mnih et al., 2016), PPO (Schulman et al., 2017) and TRPO (Schulman et al., 2015).

The network is any module for which `network(states)` gives a torch distribution and a value. An update must come
straight after its rollout, since it takes the network as it stands for the policy that acted.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, kl_divergence
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import parameters_to_vector

from .learner import Learner
from .rollout import Rollout

_DAMPING, _CONJUGATE_STEPS, _THINNING = 0.1, 10, 5
_SHRINK, _MAX_SHRINKS = 0.8, 10


class OnPolicy(Learner):
    def update(self, rollout: Rollout, generator: np.random.Generator) -> None:
        """Learn from a fresh rollout. The generator shuffles its rows."""
        self._learn(rollout.normalised() if self.settings.normalise else rollout, generator)

    def _learn(self, rollout: Rollout, generator: np.random.Generator) -> None:
        raise NotImplementedError

    def _objective(self, rollout: Rollout, policy: Distribution, gains: Tensor) -> Tensor:
        bonus = self.settings.entropy
        return rollout.mean(gains + bonus * policy.entropy() if bonus else gains)

    def _value_loss(self, rollout: Rollout, values: Tensor) -> Tensor:
        return self.settings.value_weight * rollout.mean((values - rollout.returns).square())


class Reinforce(OnPolicy):
    """One step along the plain policy gradient. It trains no critic, so give it returns as the advantages."""

    def _learn(self, rollout: Rollout, generator: np.random.Generator) -> None:
        policy, _ = self.network(rollout.states)
        self.step(-self._objective(rollout, policy, policy.log_prob(rollout.actions) * rollout.advantages))


class A2C(OnPolicy):
    """One step for the actor and the critic together."""

    def _learn(self, rollout: Rollout, generator: np.random.Generator) -> None:
        policy, values = self.network(rollout.states)
        gains = policy.log_prob(rollout.actions) * rollout.advantages
        self.step(self._value_loss(rollout, values) - self._objective(rollout, policy, gains))


class PPO(OnPolicy):
    """Many steps, in which an action gains nothing from moving further than `clip`."""

    def _learn(self, rollout: Rollout, generator: np.random.Generator) -> None:
        settings = self.settings
        with torch.no_grad():
            before = self.network(rollout.states)[0].log_prob(rollout.actions)
        for rows in rollout.batches(settings.batch, settings.epochs, generator):
            batch = rollout[rows]
            policy, values = self.network(batch.states)
            ratios = (policy.log_prob(batch.actions) - before[rows]).exp()
            clipped = ratios.clamp(1 - settings.clip, 1 + settings.clip)
            gains = torch.minimum(ratios * batch.advantages, clipped * batch.advantages)
            self.step(self._value_loss(batch, values) - self._objective(batch, policy, gains))


class TRPO(OnPolicy):
    """The longest natural-gradient step that keeps within `kl_limit`. Adam fits what only the critic uses."""

    def _learn(self, rollout: Rollout, generator: np.random.Generator) -> None:
        with sdpa_kernel(SDPBackend.MATH):  # fused attention has no second derivative
            critic = self._move_actor(rollout)
        for rows in rollout.batches(self.settings.batch, self.settings.epochs, generator) if critic else ():
            batch = rollout[rows]
            self.step(self._value_loss(batch, self.network(batch.states)[1]), only=critic)

    def _move_actor(self, rollout: Rollout) -> list[int]:
        """Returns the numbers of the parameters on which the policy does not depend."""
        with torch.no_grad():
            before = self.network(rollout.states)[0]
            likelihoods = before.log_prob(rollout.actions)

        def assess() -> tuple[Tensor, Tensor]:
            policy = self.network(rollout.states)[0]
            gains = (policy.log_prob(rollout.actions) - likelihoods).exp() * rollout.advantages
            return self._objective(rollout, policy, gains), rollout.mean(kl_divergence(before, policy))

        # The curvature takes most of the time, and a fifth of the rows show it well enough.
        sample = rollout[torch.arange(0, len(rollout), _THINNING if len(rollout) >= _THINNING * 20 else 1)]
        with torch.no_grad():
            fixed = self.network(sample.states)[0]
        objective, distance = assess()[0], sample.mean(kl_divergence(fixed, self.network(sample.states)[0]))
        slopes = torch.autograd.grad(distance, self.parameters, create_graph=True, allow_unused=True)
        actor = [parameter for parameter, slope in zip(self.parameters, slopes, strict=True) if slope is not None]
        distance_slope = torch.cat([slope.flatten() for slope in slopes if slope is not None])

        def slope_of(value: Tensor) -> Tensor:
            parts = torch.autograd.grad(value, actor, retain_graph=True, materialize_grads=True)
            return torch.cat([part.flatten() for part in parts])

        def fisher(vector: Tensor) -> Tensor:
            return slope_of(distance_slope @ vector) + _DAMPING * vector

        gradient = slope_of(objective)
        direction = _solve(fisher, gradient)
        # Conjugate gradients leave direction·F·direction equal to direction·gradient.
        step = direction * (2 * self.settings.kl_limit / (direction @ gradient).clamp(min=1e-12)).sqrt()
        with torch.no_grad():
            start = parameters_to_vector(actor)
            for shrinks in range(_MAX_SHRINKS):
                _assign(actor, start + step * _SHRINK**shrinks)
                reached, moved = assess()
                if moved <= self.settings.kl_limit and reached > objective:
                    break
            else:
                _assign(actor, start)
        return [number for number, slope in enumerate(slopes) if slope is None]


ON_POLICY: dict[str, type[OnPolicy]] = {"reinforce": Reinforce, "a2c": A2C, "ppo": PPO, "trpo": TRPO}


def _solve(product: Callable[[Tensor], Tensor], target: Tensor) -> Tensor:
    """Conjugate gradients: the x for which `product(x)` is near the target."""
    solution, residual, heading = torch.zeros_like(target), target, target
    for _ in range(_CONJUGATE_STEPS):
        error = residual @ residual
        if error < 1e-12:
            break
        image = product(heading)
        length = error / (heading @ image)
        solution, residual = solution + length * heading, residual - length * image
        heading = residual + (residual @ residual) / error * heading
    return solution


def _assign(parameters: list[torch.nn.Parameter], vector: Tensor) -> None:
    for parameter, part in zip(parameters, vector.split([each.numel() for each in parameters]), strict=True):
        parameter.copy_(part.view_as(parameter))
