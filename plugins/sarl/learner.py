"""Gradient updates of the portfolio policy, in training and online while it trades."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Dirichlet
from torch.nn.functional import pad

from paperdesk import MarketView
from paperdesk.learning.policy_gradient import ON_POLICY, Learner, OnPolicy, Rollout
from paperdesk.learning.settings import GradientSettings
from paperdesk.learning.training import one_torch_thread

from .features import DELAY, PolicyInputs
from .network import Eiie, softmax_with_cash
from .params import SarlParams
from .trading import Costs

_CONCENTRATION, _MIN_CONCENTRATION = 50.0, 0.2
_WARM_START_GAINS, _WARM_START_CASH_SCORES = (0.3, 1.0, 3.0), (-2.0, 1.0, 3.0, 8.0)
_WARM_START_MIN_T = 2.0  # standard errors
_UNCOUPLED: Any = {"clip_norm": 1e9, "normalise": False, "entropy": 0}  # a norm or mean over seeds would couple them


class PortfolioLearner:
    """Trains each seed's policy independently, on batches of consecutive bars, to maximise log return after costs."""

    def __init__(self, network: Eiie, params: SarlParams, costs: Costs, slippage: np.ndarray) -> None:
        """A trade pays `costs` plus `slippage`, which holds a share of the value traded for each bar and symbol."""
        self.network, self._params = network, params
        self._costs, self._slippage = costs, slippage
        if params.commission is not None:
            self._costs, self._slippage = Costs(params.commission, params.commission), np.zeros_like(slippage)
        bars, symbols = slippage.shape
        # The portfolio-vector memory of Jiang et al.: the weights last chosen for each bar, with cash first.
        self.memory = np.full((len(network.cash), bars, symbols + 1), 1 / (symbols + 1), np.float32)
        settings = GradientSettings(learning_rate=params.learning_rate, batch=params.batch, **_UNCOUPLED)
        self._policy = _DirichletPolicy(network)
        self._learner = ON_POLICY.get(params.algorithm, Learner)(self._policy, settings)

    def update(self, inputs: PolicyInputs, span: range, generators: Sequence[np.random.Generator]) -> np.ndarray:
        """Take one step on a batch whose returns are known by the end of `span`, and return each seed's mean reward."""
        network = self.network
        size = min(self._params.batch, len(span) - DELAY)
        starts = batch_starts(span[: len(span) - DELAY - size + 1], self._params.recency, generators)
        seeds, rows = np.arange(len(starts))[:, None], starts[:, None] + np.arange(size)
        stored, ready = torch.from_numpy(self.memory[seeds, rows - 1]), inputs.ready[rows]

        def batch_weights() -> Tensor:
            return network.weights(network.scores(inputs, rows), stored[..., 1:], ready)

        with torch.set_grad_enabled(not isinstance(self._learner, OnPolicy)):
            weights = batch_weights()
            previous = torch.cat([stored[:, :1], weights[:, :-1]], dim=1)
            rewards = self._rewards(inputs, rows, previous, weights)
        if isinstance(self._learner, OnPolicy):
            actions = _sample_dirichlet(weights, generators)
            feasible = actions * pad(torch.from_numpy(ready), (1, 0), value=True)
            feasible /= feasible.sum(-1, keepdim=True)
            # The policy's own mean is the baseline. It met the same prices, so no critic could do as well.
            advantages = (self._rewards(inputs, rows, previous, feasible) - rewards).T / network.scale
            self._policy.batch_weights = batch_weights
            rollout = Rollout(torch.arange(size), actions.transpose(0, 1), advantages, torch.zeros_like(advantages))
            self._learner.update(rollout, np.random.default_rng(0))
        else:
            self._learner.step(network.l2_penalty() - rewards.sum() / (size * network.scale))
        self.memory[seeds, rows] = weights.detach().numpy()
        return rewards.detach().numpy().mean(axis=1)

    @torch.no_grad()
    def warm_start(self, inputs: PolicyInputs, span: range) -> None:
        """Initialise the policy to follow the signal, if one of a grid of simple rules clearly beats ignoring it.

        Gradients would not get there: from equal weights, every small step toward waiting in cash loses.
        """
        rows = np.array([span[: len(span) - DELAY]])
        signal_scores = torch.from_numpy(inputs.signal[rows][..., 0])
        trends = np.log(inputs.relatives[span]).mean(axis=0)
        inputs = inputs._replace(relatives=inputs.relatives / np.exp(trends))  # or the span's drift would decide

        def rewards_of(gain: float, cash: float) -> Tensor:
            weights = softmax_with_cash(gain * signal_scores - cash, inputs.ready[rows])
            return self._rewards(inputs, rows[:, 1:], weights[:, :-1], weights[:, 1:])[0]

        grid = {rule: rewards_of(*rule) for rule in product(_WARM_START_GAINS, _WARM_START_CASH_SCORES)}
        (gain, cash), rewards = max(grid.items(), key=lambda item: float(item[1].mean()))
        excess = rewards - rewards_of(0, float(self.network.cash[0]))
        if excess.mean() > _WARM_START_MIN_T * torch.minimum(excess.std(), rewards.std()) / len(excess) ** 0.5:
            self.network.for_signal[:, 0], self.network.cash[:] = gain, cash

    def _rewards(self, inputs: PolicyInputs, rows: np.ndarray, previous: Tensor, weights: Tensor) -> Tensor:
        """Return the log return, after costs, of choosing `weights` at each row when `previous` was chosen before."""
        before, after = (pad(torch.from_numpy(inputs.relatives[rows + DELAY - n]), (1, 0), value=1.0) for n in (1, 0))
        drifted = previous * before
        remainder = self._costs.remainder(drifted / drifted.sum(-1, keepdim=True), weights, self._slippage[rows + 1])
        return (remainder * (weights * after).sum(-1)).log()

    def snapshot(self) -> dict[str, np.ndarray]:
        return self._learner.snapshot() | {"memory": self.memory}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self._learner.restore(arrays)
        self.memory = arrays["memory"].copy()


def batch_starts(choices: range, recency: float, generators: Sequence[np.random.Generator]) -> np.ndarray:
    """Return one of `choices` for each generator, a geometric distance with p = `recency` back from the last."""
    # A geometric distribution has no memory, so wrapping it round is the same as drawing again.
    return np.array([choices[-1 - (generator.geometric(recency) - 1) % len(choices)] for generator in generators])


class _DirichletPolicy(nn.Module):
    """The stochastic policy that PPO and REINFORCE train: a Dirichlet distribution around the network's weights."""

    batch_weights: Callable[[], Tensor]  # set before each update

    def __init__(self, network: Eiie) -> None:
        super().__init__()
        self.network = network

    def forward(self, bars: Tensor) -> tuple[Dirichlet, Tensor]:
        policy = Dirichlet(_concentrations(self.batch_weights().transpose(0, 1)[bars]), validate_args=False)
        return policy, torch.zeros(policy.batch_shape)


def _concentrations(weights: Tensor) -> Tensor:
    return weights * _CONCENTRATION + _MIN_CONCENTRATION


def _sample_dirichlet(weights: Tensor, generators: Sequence[np.random.Generator]) -> Tensor:
    shapes = _concentrations(weights).numpy()
    draws = np.stack([generator.gamma(shape) for generator, shape in zip(generators, shapes, strict=True)]) + 1e-20
    return torch.from_numpy(draws / draws.sum(-1, keepdims=True)).float()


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
        inputs = PolicyInputs(*(market.recent(f"_{name}", length) for name in PolicyInputs._fields)).padded(length)
        elapsed = age - state.get("learned at", age)
        learner.memory = learner.memory[:, np.minimum(np.arange(length) + elapsed, length - 1)]

        # On bars that the classifier was trained on, its signal is too good to be true.
        unseen = range(length - int(market.recent("_unseen", len(self._span)).sum()), length)
        if len(unseen) >= min(self._params.batch, len(self._span) // 2) + 2:
            generators = [np.random.default_rng([seed, abs(market.label)]) for seed in self._seeds]
            for _ in range(self._params.online_steps):
                learner.update(inputs, unseen, generators)
        state.update({"learned": learner.snapshot(), "learned at": age})
        return self._network.score_span(inputs, self._span[-1:])

    def _resume(self, market: MarketView, state: dict[str, Any]) -> PortfolioLearner:
        no_slippage = np.zeros((self._span.stop, len(market.symbols)))  # the model's costs include its mean slippage
        learner = PortfolioLearner(self._network, self._params, self._costs, no_slippage)
        present = np.append(True, market.members)
        learner.memory[:] = present / present.sum()  # only today's members, or a later listing would be look-ahead
        digest, seeds, symbols, bars = state.get("learned for", [None] * 4)
        if (digest, seeds) == (self._digest, self._seeds):
            memory = learner.memory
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
