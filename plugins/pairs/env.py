"""Many accounts trading pairs through the broker, for the learner."""

from collections.abc import Sequence

import numpy as np

from paperdesk import Panel, Terms
from paperdesk.broker.broker import Broker
from paperdesk.learning.dqn.env import BrokerEnv

from .features import Pair, input_names, pair_features
from .params import PairsParams
from .rules import RISK, Rules, act, observe

_PAPER_REWARD_UNIT = 100.0  # dollars


def reward_unit(pair: Pair, panel: Panel, params: PairsParams) -> float:
    """What an open position usually gains or loses in a bar, as a share of equity."""
    return params.gross * max(float(np.nanstd(np.diff(pair.log_spread(panel)))), 1e-9) / (1 + pair.hedge)


def rewards_of(params: PairsParams, before: np.ndarray, after: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The change in account value, scaled to be of the order of one."""
    if params.sizing == "shares":
        return (after - before) / _PAPER_REWARD_UNIT
    return (after - before) / (np.maximum(before, 1.0) * units)


class PairsEnvironment(BrokerEnv):
    """Each seed's accounts take the pairs in turn. With `episode`, each begins at a random bar."""

    def __init__(
        self,
        panel: Panel,
        pairs: Sequence[Pair],
        rows: range,
        params: PairsParams,
        terms: Terms,
        shape: tuple[int, int],
        episode: int | None = None,
    ) -> None:
        self.state_size = len(input_names(params))
        self.length = min(episode or len(rows), len(rows) - 1)
        self._params, self._rules, self._rows, self.shape = params, Rules.of(params), rows, shape

        panel = panel.only(list(dict.fromkeys(symbol for pair in pairs for symbol in (pair.a, pair.b))))[: rows.stop]
        turns = np.tile(np.arange(shape[1]) % len(pairs), shape[0])
        self._tracks = np.concatenate([pair_features(pair, panel, params) for pair in pairs])
        self._track_starts = turns * len(panel)
        self._hedges = np.array([pair.hedge for pair in pairs])[turns]
        self._units = np.array([reward_unit(pair, panel[rows.start :], params) for pair in pairs])[turns]
        self._cooling = np.zeros(len(turns), np.int64)
        self._never_ended = np.zeros(shape, bool)  # an episode is cut short, and its last state still has a value

        columns = np.array([[panel.column(pair.a), panel.column(pair.b)] for pair in pairs])[turns]
        self.broker = Broker(panel, terms.with_risk(RISK), columns, recorded=False)
        accounts, positions = self.broker.accounts, self.broker.positions
        self._row, self._equity = accounts["row"], accounts["equity"]
        self._held, self._entries = positions["quantity"], positions["entry"]
        self._requests = positions["request"], positions["amount"]

    def reset(self, generators: Sequence[np.random.Generator]) -> np.ndarray:
        starts = [generator.integers(len(self._rows) - self.length, size=self.shape[1]) for generator in generators]
        self.broker.restart(slice(None), self._rows.start + np.concatenate(starts))
        self.broker.accounts["together"] = True
        self._cooling[:] = 0
        return self._next_states()

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        before = self._equity.copy()
        books = self._held, self._entries, before, self._cooling
        act(self._rules, actions.ravel(), self._now, self._hedges, *books, *self._requests)
        states = self._next_states()
        rewards = rewards_of(self._params, before, self._equity, self._units)
        return states, rewards.reshape(self.shape), self._never_ended

    def _next_states(self) -> np.ndarray:
        self.broker.advance()
        self._now = self._tracks.take(self._track_starts + self._row, axis=0)
        states = observe(self._rules, self._now, self._held, self._equity, self.broker.initial_cash)
        return states.astype(np.float32).reshape(*self.shape, -1)
