"""One update of the policy, on a batch of consecutive bars, with the weight memory of Jiang et al."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Dirichlet
from torch.nn.functional import pad

from paperdesk.learning.policy_gradient.learner import Learner
from paperdesk.learning.policy_gradient.on_policy import ON_POLICY, OnPolicy
from paperdesk.learning.policy_gradient.rollout import Rollout
from paperdesk.learning.policy_gradient.settings import GradientSettings

from .costs import Costs
from .inputs import DELAY, PolicyInputs
from .network import Eiie, shares
from .params import SarlParams

_CONCENTRATION, _MIN_CONCENTRATION = 50.0, 0.2
_FIRST_GAINS, _FIRST_CASH_SCORES = (0.3, 1.0, 3.0), (-2.0, 1.0, 3.0, 8.0)
_CLEARLY = 2.0  # standard errors
_PLAIN = {"clip_norm": 1e9, "normalise": False, "entropy": 0}  # a norm or a mean over all seeds would tie them


class PortfolioLearner:
    """Seeds share tensors and nothing else."""

    def __init__(self, network: Eiie, params: SarlParams, costs: Costs, slippage: np.ndarray) -> None:
        """A trade pays `costs` plus `slippage`, which holds a share of the value traded for each bar and symbol."""
        self.network, self._params = network, params
        self._costs, self._slippage = costs, slippage
        if params.commission is not None:
            self._costs, self._slippage = Costs(params.commission, params.commission), np.zeros_like(slippage)
        bars, symbols = slippage.shape
        # The weights last chosen for each bar, with cash first.
        self.memory = np.full((len(network.cash), bars, symbols + 1), 1 / (symbols + 1), np.float32)
        settings = GradientSettings.model_validate(
            _PLAIN | {"learning_rate": params.learning_rate, "batch": params.batch}
        )
        self._explorer = _Explorer(network)
        self._optimiser = ON_POLICY.get(params.algorithm, Learner)(self._explorer, settings)

    def update(self, tape: PolicyInputs, span: range, generators: Sequence[np.random.Generator]) -> np.ndarray:
        """Learn from what the bars of `span` have shown by its end. Returns each seed's mean log return."""
        network, size = self.network, min(self._params.batch, len(span) - DELAY)
        starts = batch_starts(span[: len(span) - DELAY - size + 1], self._params.recency, generators)
        seeds, rows = np.arange(len(starts))[:, None], starts[:, None] + np.arange(size)
        previous, ready = torch.from_numpy(self.memory[seeds, rows - 1]), tape.ready[rows]

        def choose() -> Tensor:
            return network.weights(network.scores(tape, rows), previous[..., 1:], ready)

        with torch.set_grad_enabled(not isinstance(self._optimiser, OnPolicy)):
            chosen = choose()
            earlier = torch.cat([previous[:, :1], chosen[:, :-1]], dim=1)
            rewards = self._rewards(tape, rows, earlier, chosen)
        if isinstance(self._optimiser, OnPolicy):
            tried = _explore(chosen, generators)
            allowed = tried * pad(torch.from_numpy(ready), (1, 0), value=True)
            allowed /= allowed.sum(-1, keepdim=True)
            # The policy's own mean is the baseline. It met the same prices, so no critic could do as well.
            gains = (self._rewards(tape, rows, earlier, allowed) - rewards).T / network.unit
            self._explorer.choose = choose
            rollout = Rollout(torch.arange(size), tried.transpose(0, 1), gains, torch.zeros_like(gains))
            self._optimiser.update(rollout, np.random.default_rng(0))
        else:
            self._optimiser.step(network.penalty() - rewards.sum() / (size * network.unit))
        self.memory[seeds, rows] = chosen.detach().numpy()
        return rewards.detach().numpy().mean(axis=1)

    @torch.no_grad()
    def warm_start(self, tape: PolicyInputs, span: range) -> None:
        """Begin by following the lean, if some plain way of doing so clearly beats ignoring it.

        Gradients would not get there: from equal weights, every small step toward waiting in cash loses.
        """
        network, rows = self.network, np.array([span[: len(span) - DELAY]])
        leans, trends = torch.from_numpy(tape.signal[rows][..., 0]), np.log(tape.moves[span]).mean(axis=0)
        tape = tape._replace(moves=tape.moves / np.exp(trends))  # or the span's luck would settle it

        def rewards_of(gain: float, cash: float) -> Tensor:
            weights = shares(gain * leans - cash, tape.ready[rows])
            return self._rewards(tape, rows[:, 1:], weights[:, :-1], weights[:, 1:])[0]

        tried = {start: rewards_of(*start) for start in product(_FIRST_GAINS, _FIRST_CASH_SCORES)}
        (gain, cash), rewards = max(tried.items(), key=lambda item: float(item[1].mean()))
        lead = rewards - rewards_of(0, float(network.cash[0]))
        if lead.mean() > _CLEARLY * torch.minimum(lead.std(), rewards.std()) / len(lead) ** 0.5:
            network.for_signal[:, 0], network.cash[:] = gain, cash

    def _rewards(self, tape: PolicyInputs, rows: np.ndarray, earlier: Tensor, weights: Tensor) -> Tensor:
        """The log return of choosing `weights` at these bars, having chosen `earlier` one bar before each."""
        before, after = (pad(torch.from_numpy(tape.moves[rows + DELAY - n]), (1, 0), value=1.0) for n in (1, 0))
        drifted = earlier * before
        kept = self._costs.kept(drifted / drifted.sum(-1, keepdim=True), weights, self._slippage[rows + 1])
        return (kept * (weights * after).sum(-1)).log()

    def snapshot(self) -> dict[str, np.ndarray]:
        """All that `restore` needs to go on with the same bits."""
        return self._optimiser.snapshot() | {"memory": self.memory}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self._optimiser.restore(arrays)
        self.memory = arrays["memory"].copy()


def batch_starts(choices: range, recency: float, generators: Sequence[np.random.Generator]) -> np.ndarray:
    """One for each seed, at a geometric distance from the last choice."""
    # A geometric distribution has no memory, so wrapping it round is the same as drawing again.
    return np.array([choices[-1 - (generator.geometric(recency) - 1) % len(choices)] for generator in generators])


class _Explorer(nn.Module):
    """The network as PPO and REINFORCE see it: for bars of the batch in hand, a Dirichlet around its weights."""

    choose: Callable[[], Tensor]

    def __init__(self, network: Eiie) -> None:
        super().__init__()
        self.network = network

    def forward(self, bars: Tensor) -> tuple[Dirichlet, Tensor]:
        policy = Dirichlet(_concentrations(self.choose().transpose(0, 1)[bars]), validate_args=False)
        return policy, torch.zeros(policy.batch_shape)


def _concentrations(weights: Tensor) -> Tensor:
    return weights * _CONCENTRATION + _MIN_CONCENTRATION


def _explore(weights: Tensor, generators: Sequence[np.random.Generator]) -> Tensor:
    shapes = _concentrations(weights).numpy()
    draws = np.stack([generator.gamma(shape) for generator, shape in zip(generators, shapes, strict=True)]) + 1e-20
    return torch.from_numpy(draws / draws.sum(-1, keepdims=True)).float()
