"""The book's training environment, in which each account trades one pair from its selection until the next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paperdesk.broker.broker import Broker
from paperdesk.broker.enums import RequestKind
from paperdesk.learning.dqn.learner import BrokerEnv
from paperdesk.learning.training import Training

from ..env import RISK
from ..params import PairsParams
from .inputs import POSITION
from .network import SIDES
from .orders import long_quantities


class Episodes(NamedTuple):
    """Pairs that were chosen in the past, each with the steps that followed. Arrays have a row for each pair."""

    row: np.ndarray  # of the selection
    legs: np.ndarray  # the two columns
    hedge: np.ndarray
    value: np.ndarray  # of both legs, which is the pair's share of the opening cash
    states: np.ndarray  # pairs × steps × inputs
    volatility: np.ndarray  # pairs × steps


class BookEnv(BrokerEnv):
    """Accounts that trade pairs drawn from `episodes`, and all draw new ones when those end.

    A reward is the step's gain in the pair's volatility, less the `hurdle` if the pair is held.
    No pair is retired here, so the network also learns what follows a break.
    """

    def __init__(self, training: Training, params: PairsParams, every: int, episodes: Episodes, length: int) -> None:
        _, steps, self.state_size = episodes.states.shape
        self.length = length
        self.shape = len(training.seeds), params.accounts
        self._episodes, self._last_step, self._every, self._hurdle = episodes, steps - 1, every, params.hurdle
        count = len(training.seeds) * params.accounts
        columns = episodes.legs[:1].repeat(count, axis=0)
        self.broker = Broker(training.panel, training.terms.with_risk(RISK), columns, recorded=False)
        self._prices = training.panel.bars["mark"]
        self._row, self._equity = self.broker.accounts["row"], self.broker.accounts["equity"]
        self._held = self.broker.positions["quantity"]

    def reset(self, generators: Sequence[np.random.Generator]) -> np.ndarray:
        episodes = self._episodes
        self._generators, self._step = generators, 0
        self._drawn = np.concatenate([each.integers(len(episodes.row), size=self.shape[1]) for each in generators])
        self._legs, self._value = episodes.legs[self._drawn], episodes.value[self._drawn]
        self.broker.restart(slice(None), episodes.row[self._drawn], self._legs)
        self.broker.accounts["together"] = True
        self.broker.advance()
        return self._states()

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        episodes, sides = self._episodes, SIDES[actions.ravel()]
        prices = self._prices[self._row[:, None], self._legs]
        targets = sides[:, None] * long_quantities(self._value, episodes.hedge[self._drawn], prices)
        self.broker.place_many(RequestKind.ORDER, targets - self._held, (sides != np.sign(self._held[:, 0]))[:, None])
        before = self._equity.copy()
        self.broker.advance(self._every)
        unit = self._value * episodes.volatility[self._drawn, self._step]
        rewards = (self._equity - before) / unit - self._hurdle * np.abs(sides)

        self._step += 1
        has_ended = self._step == self._last_step
        states = self.reset(self._generators) if has_ended else self._states()
        return states, rewards.reshape(self.shape), np.full(self.shape, has_ended)

    def _states(self) -> np.ndarray:
        states = self._episodes.states[self._drawn, self._step]
        states[:, POSITION] = np.sign(self._held[:, 0])
        return states.reshape(*self.shape, -1)
