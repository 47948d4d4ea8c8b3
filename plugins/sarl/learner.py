"""Gradient updates of the portfolio policy, in training and online while it trades."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Dirichlet
from torch.nn.functional import pad

from paperdesk import MarketView
from paperdesk.learning.device import CPU, captured, upload
from paperdesk.learning.policy_gradient import ON_POLICY, Learner, OnPolicy, Rollout
from paperdesk.learning.settings import GradientSettings
from paperdesk.learning.training import one_torch_thread

from .costs import Costs, Rewards
from .features import DELAY, PolicyInputs, as_tensors, padded, rows_of
from .network import Eiie
from .params import SarlParams

Generators = Sequence[np.random.Generator]

_CONCENTRATION, _MIN_CONCENTRATION = 50.0, 0.2
_STEPS_DRAWN_AT_ONCE = 4_096
# A norm or a mean over the seeds would couple them.
_UNCOUPLED: Any = {"clip_norm": 1e9, "normalise": False, "entropy": 0}


class PortfolioLearner:
    """Trains each seed's policy independently, on batches of consecutive bars, to maximise log return after costs.

    It works on the network's device, with all seeds in each call.
    """

    def __init__(self, network: Eiie, params: SarlParams, costs: Costs, bars: int, symbols: int) -> None:
        self.network, self._params, self._costs = network, params, costs
        seeds, self._device = len(network.cash), network.cash.device
        # The portfolio-vector memory of Jiang et al.: the weights last chosen for each bar, with cash first.
        self.memory = torch.full((seeds, bars, symbols + 1), 1 / (symbols + 1), device=self._device)
        self._first_cells = bars * torch.arange(seeds, device=self._device)[:, None]
        settings = GradientSettings(learning_rate=params.learning_rate, batch=params.batch, **_UNCOUPLED)
        self._policy = _DirichletPolicy(network)
        self._learner = ON_POLICY.get(params.algorithm, Learner)(self._policy, settings)

    def load(self, inputs: PolicyInputs[np.ndarray], span: range) -> None:
        """Put the inputs on the device. Batches will be those whose returns are known by the end of `span`."""
        self.inputs = as_tensors(inputs, self._device)
        self._rewards = Rewards(inputs, self._costs, self._device)
        size = min(self._params.batch, len(span) - DELAY)
        self._starts = span[: len(span) - DELAY - size + 1]
        self._offsets = torch.arange(size, device=self._device)
        self._deterministic_update = captured(self._update_deterministic, self._device)

    def updates(self, count: int, generators: Generators) -> Iterator[Tensor]:
        """Take `count` steps, and after each yield every seed's mean reward, on the device."""
        update, at_once = self._deterministic_update, _STEPS_DRAWN_AT_ONCE
        if isinstance(self._learner, OnPolicy):
            update, at_once = partial(self._update_stochastic, self._learner, generators), 1
        for done in range(0, count, at_once):
            starts = batch_starts(self._starts, self._params.recency, min(at_once, count - done), generators)
            yield from map(update, upload(starts[..., None], self._device))

    def _update_deterministic(self, starts: Tensor) -> Tensor:
        rows, stored = self._batch(starts)
        weights = self._weights(rows, stored)
        rewards = self._rewards(rows, _previous(stored, weights), weights)
        self._learner.step(self.network.l2_penalty() - rewards.sum() / (rows.shape[1] * self.network.scale))
        self._remember(rows, weights.detach())
        return rewards.detach().mean(dim=1)

    def _update_stochastic(self, learner: OnPolicy, generators: Generators, starts: Tensor) -> Tensor:
        rows, stored = self._batch(starts)
        with torch.no_grad():
            weights = self._weights(rows, stored)
        previous = _previous(stored, weights)
        rewards = self._rewards(rows, previous, weights)
        actions = _sample_dirichlet(weights, generators)
        feasible = actions * pad(rows_of(self.inputs.ready, rows), (1, 0), value=True)
        feasible /= feasible.sum(-1, keepdim=True)
        # The policy's own mean is the baseline. It met the same prices, so no critic could do as well.
        advantages = (self._rewards(rows, previous, feasible) - rewards).T / self.network.scale
        self._policy.batch_weights = partial(self._weights, rows, stored)
        rollout = Rollout(self._offsets, actions.transpose(0, 1), advantages, torch.zeros_like(advantages))
        learner.update(rollout, np.random.default_rng(0))
        self._remember(rows, weights)
        return rewards.mean(dim=1)

    def _batch(self, starts: Tensor) -> tuple[Tensor, Tensor]:
        """Return each seed's rows, and the weights that the memory holds for the rows before them."""
        rows = starts + self._offsets
        return rows, rows_of(self.memory.flatten(0, 1), rows + self._first_cells - 1)

    def _weights(self, rows: Tensor, stored: Tensor) -> Tensor:
        scores = self.network.scores(self.inputs, rows)
        return self.network.weights(scores, stored[..., 1:], rows_of(self.inputs.ready, rows))

    def _remember(self, rows: Tensor, weights: Tensor) -> None:
        self.memory.flatten(0, 1).index_copy_(0, (rows + self._first_cells).view(-1), weights.flatten(0, 1))

    def snapshot(self) -> dict[str, np.ndarray]:
        return self._learner.snapshot() | {"memory": self.memory.numpy(force=True).copy()}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self._learner.restore(arrays)
        self.memory.copy_(torch.tensor(arrays["memory"]))


def _previous(stored: Tensor, weights: Tensor) -> Tensor:
    return torch.cat([stored[:, :1], weights[:, :-1]], dim=1)


def batch_starts(choices: range, recency: float, count: int, generators: Generators) -> np.ndarray:
    """Return `count` × generators of `choices`, each a geometric distance with p = `recency` back from the last."""
    distances = np.stack([generator.geometric(recency, count) - 1 for generator in generators], axis=1)
    # A geometric distribution has no memory, so wrapping it round is the same as drawing again.
    return choices[-1] - distances % len(choices)


class _DirichletPolicy(nn.Module):
    """The stochastic policy that PPO and REINFORCE train: a Dirichlet distribution around the network's weights."""

    batch_weights: Callable[[], Tensor]  # set before each update

    def __init__(self, network: Eiie) -> None:
        super().__init__()
        self.network = network

    def forward(self, bars: Tensor) -> tuple[Dirichlet, Tensor]:
        policy = Dirichlet(_concentrations(self.batch_weights().transpose(0, 1)[bars]), validate_args=False)
        return policy, torch.zeros(policy.batch_shape, device=bars.device)


def _concentrations(weights: Tensor) -> Tensor:
    return weights * _CONCENTRATION + _MIN_CONCENTRATION


def _sample_dirichlet(weights: Tensor, generators: Generators) -> Tensor:
    """Return weights drawn around these. The draws depend on them, so this waits for the device."""
    shapes = _concentrations(weights).numpy(force=True)
    draws = np.stack([generator.gamma(shape) for generator, shape in zip(generators, shapes, strict=True)]) + 1e-20
    return upload((draws / draws.sum(-1, keepdims=True)).astype(np.float32), weights.device)


class OnlineLearner:
    """Keeps training the policy on the newest bars. The agent's state holds the result until the model changes."""

    def __init__(self, network: Eiie, params: SarlParams, costs: Costs, seeds: Sequence[int], digest: str) -> None:
        self._network, self._costs, self._seeds, self._digest = network, costs, list(seeds), digest
        self._params = params.model_copy(update={"learning_rate": params.online_rate})
        self._span = range(params.window - 1, params.window - 1 + params.online_bars)
        self._learner: PortfolioLearner | None = None

    @one_torch_thread()
    def scores(self, market: MarketView, age: int, state: dict[str, Any]) -> Tensor:
        """Update the policy on the latest bars, save it in `state`, and return its scores for the current bar."""
        learner = self._learner = self._learner or self._resume(market, state)
        length = self._span.stop
        inputs = padded(PolicyInputs(*(market.recent(f"_{name}", length) for name in PolicyInputs._fields)), length)
        elapsed = age - state.get("learned at", age)
        learner.memory.copy_(learner.memory[:, np.minimum(np.arange(length) + elapsed, length - 1)])

        # On bars that the classifier was trained on, its signal is too good to be true.
        unseen = range(length - int(market.recent("_unseen", len(self._span)).sum()), length)
        if len(unseen) >= min(self._params.batch, len(self._span) // 2) + 2:
            generators = [np.random.default_rng([seed, abs(market.label)]) for seed in self._seeds]
            learner.load(inputs, unseen)
            list(learner.updates(self._params.online_steps, generators))
        state.update({"learned": learner.snapshot(), "learned at": age})
        return self._network.score_span(as_tensors(inputs, CPU), self._span[-1:])

    def _resume(self, market: MarketView, state: dict[str, Any]) -> PortfolioLearner:
        learner = PortfolioLearner(self._network, self._params, self._costs, self._span.stop, len(market.symbols))
        present = np.append(True, market.members)
        # Only today's members count, or a later listing would be look-ahead.
        learner.memory[:] = torch.from_numpy(present / present.sum())
        digest, seeds, symbols, bars = state.get("learned for", [None] * 4)
        if (digest, seeds) == (self._digest, self._seeds):
            memory = learner.memory.numpy()
            if bars == self._span.stop:
                memory = _reindex(state["learned"]["memory"], symbols, market.symbols)
            learner.restore(state["learned"] | {"memory": memory})
        state["learned for"] = [self._digest, list(self._seeds), list(market.symbols), self._span.stop]
        return learner


def _reindex(weights: np.ndarray, old: Sequence[str], new: Sequence[str]) -> np.ndarray:
    """Map weights, cash first, to a new list of symbols. An added symbol gets zero, and a dropped one becomes cash."""
    moved = np.zeros((*weights.shape[:-1], 1 + len(new)), weights.dtype)
    for column, symbol in enumerate([None, *old]):
        moved[..., 1 + new.index(symbol) if symbol in new else 0] += weights[..., column]
    return moved
