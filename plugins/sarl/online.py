"""Going on learning while trading, from the newest bars."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from paperdesk import MarketView
from paperdesk.learning.threads import one_torch_thread

from .costs import Costs
from .inputs import PolicyInputs
from .learner import PortfolioLearner
from .network import Eiie
from .params import SarlParams


class OnlineLearner:
    """All that it has learned lives in the agent's state, and is dropped only when the model changes."""

    def __init__(self, network: Eiie, params: SarlParams, costs: Costs, seeds: Sequence[int], model: str) -> None:
        self._network, self._costs, self._seeds, self._model = network, costs, seeds, model
        self._params = params.model_copy(update={"learning_rate": params.online_rate})
        self._span = range(params.window - 1, params.window - 1 + params.online_bars)
        self._learner: PortfolioLearner | None = None

    @one_torch_thread()
    def scores(self, market: MarketView, age: int, state: dict[str, Any]) -> Tensor:
        """This bar's, after learning from the bars before it."""
        length, learner = self._span.stop, self._resumed(market, state)
        tape = PolicyInputs(*(market.recent(f"_{name}", length) for name in PolicyInputs._fields)).padded(length)
        passed = age - state.get("learned at", age)
        learner.memory = learner.memory[:, np.minimum(np.arange(length) + passed, length - 1)]

        # On bars that the classifier learned from, its signal is too good to be true.
        unseen = range(length - int(market.recent("_unseen", len(self._span)).sum()), length)
        if len(unseen) >= min(self._params.batch, len(self._span) // 2) + 2:
            generators = [np.random.default_rng([seed, abs(market.label)]) for seed in self._seeds]
            for _ in range(self._params.online_steps):
                learner.update(tape, unseen, generators)
        state.update({"learned": learner.snapshot(), "learned at": age})
        return self._network.score_span(tape, self._span[-1:])

    def _resumed(self, market: MarketView, state: dict[str, Any]) -> PortfolioLearner:
        if self._learner is None:
            no_slippage = np.zeros((self._span.stop, len(market.symbols)))  # the model's costs include its usual one
            self._learner = PortfolioLearner(self._network, self._params, self._costs, no_slippage)
            # Equal weights for today's members, so that a later listing has no say.
            present = np.append(True, market.members)
            self._learner.memory[:] = present / present.sum()
            model, seeds, symbols, bars = state.get("learned for", [None] * 4)
            if (model, seeds) == (self._model, list(self._seeds)):
                memory = self._learner.memory
                if bars == self._span.stop:
                    memory = _for_symbols(state["learned"]["memory"], symbols, market.symbols)
                self._learner.restore(state["learned"] | {"memory": memory})
            state["learned for"] = [self._model, list(self._seeds), list(market.symbols), self._span.stop]
        return self._learner


def _for_symbols(weights: np.ndarray, old: Sequence[str], new: Sequence[str]) -> np.ndarray:
    """Past weights, with cash first. A symbol that has joined had none, and that of one that has gone becomes cash."""
    moved = np.zeros((*weights.shape[:-1], 1 + len(new)), weights.dtype)
    for column, symbol in enumerate([None, *old]):
        moved[..., 1 + new.index(symbol) if symbol in new else 0] += weights[..., column]
    return moved
