"""The pairs training environment, and its rules for states, actions and rewards, which trading uses too."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
from numba import njit

from paperdesk import Panel, Risk
from paperdesk.broker.broker import Broker
from paperdesk.broker.enums import RequestKind
from paperdesk.learning.dqn.learner import BrokerEnv
from paperdesk.learning.training import Training

from .features import PRICE_A, PRICE_B, SPREAD_DEVIATION, Pair, input_names, pair_features
from .network import Action
from .params import PairsParams

RISK = Risk(gross_exposure=2)
_PAPER_REWARD_UNIT = 100.0  # dollars


class Override(IntEnum):
    """The reason for which the risk rules closed both legs, whatever the network chose."""

    NONE = 0
    STOP_LOSS = 1
    BROKEN_PAIR = 2
    COOLING_OFF = 3
    LONE_LEG = 4


class Rules(NamedTuple):
    """The trading parameters in a form that numba's compiled functions can take."""

    shares: float  # zero to size by the hedge ratio
    gross: float
    stop_loss: float
    break_at: float
    cool_off: int
    see_value: bool
    see_position: bool

    @classmethod
    def of(cls, params: PairsParams) -> Self:
        return cls(
            float(params.shares if params.sizing == "shares" else 0),
            params.gross,
            params.stop_loss or np.inf,
            params.break_at or np.inf,
            params.cool_off,
            params.inputs == "paper",
            params.see_position,
        )


@njit(cache=True)
def observe(rules: Rules, features: np.ndarray, held: np.ndarray, equity: np.ndarray, capital: float) -> np.ndarray:
    """Return each account's state, from its pair's current features, the shares held of each leg, and its equity."""
    inputs = features.shape[1] + PRICE_A
    states = np.empty((len(features), inputs + rules.see_value + rules.see_position))
    for n in range(len(features)):
        for k in range(inputs):
            states[n, k] = features[n, k]
        if rules.see_value:
            states[n, inputs] = equity[n] / capital
        if rules.see_position:
            states[n, -1] = held[n, 0] * features[n, PRICE_A] / capital if rules.shares else np.sign(held[n, 0])
    return states


@njit(cache=True)
def act(
    rules: Rules,
    actions: np.ndarray,
    features: np.ndarray,
    hedges: np.ndarray,
    held: np.ndarray,
    entries: np.ndarray,
    equity: np.ndarray,
    cooling: np.ndarray,
    requests: np.ndarray,
    amounts: np.ndarray,
) -> Override:
    """Write each account's orders for both legs into `requests` and `amounts`. Return the last account's Override."""
    override = Override.NONE
    for n, action in enumerate(actions):
        a, b = held[n, 0], held[n, 1]
        price_a, price_b = features[n, PRICE_A], features[n, PRICE_B]
        profit = a * (price_a - entries[n, 0]) + b * (price_b - entries[n, 1])
        override = Override.NONE
        if abs(features[n, SPREAD_DEVIATION]) > rules.break_at:
            override, cooling[n] = Override.BROKEN_PAIR, rules.cool_off
        elif (a or b) and profit <= -rules.stop_loss * equity[n]:
            override, cooling[n] = Override.STOP_LOSS, rules.cool_off
        elif cooling[n]:
            override, cooling[n] = Override.COOLING_OFF, cooling[n] - 1
        elif (a or b) and a * b >= 0:
            override = Override.LONE_LEG

        side = int(action == Action.BUY) - int(action == Action.SELL)
        # Adjustments scale holdings, so the last step back to flat may be a few shares over `shares`.
        last_step = side * a < 0 and abs(a) < 1.5 * rules.shares
        if override != Override.NONE or action == Action.STOP or last_step:
            request, order_a, order_b = RequestKind.POSITION, 0.0, 0.0
        elif side and rules.shares:
            request, order_a, order_b = RequestKind.ORDER, side * rules.shares, -side * rules.shares
        elif side and side * a <= 0:
            value = rules.gross * max(equity[n], 0.0) / (1 + hedges[n])
            size_a, size_b = np.floor(value / price_a), np.floor(value * hedges[n] / price_b)
            if not (size_a and size_b):
                continue
            request, order_a, order_b = RequestKind.ORDER, side * size_a - a, -side * size_b - b
        else:
            continue
        requests[n, 0], amounts[n, 0] = request, order_a
        requests[n, 1], amounts[n, 1] = request, order_b
    return override


def reward_unit(pair: Pair, panel: Panel, params: PairsParams, every: int) -> float:
    """Return what an open position in the pair typically gains or loses in `every` bars, as a share of equity."""
    changes = np.diff(pair.log_spread(panel[::every]))
    return params.gross * max(float(np.nanstd(changes)), 1e-9) / (1 + pair.hedge)


def rewards_of(params: PairsParams, before: np.ndarray, after: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return each account's change in equity, over `before` × `units`, or with sizing=shares over 100 dollars."""
    if params.sizing == "shares":
        return (after - before) / _PAPER_REWARD_UNIT
    return (after - before) / (np.maximum(before, 1.0) * units)


class PairsEnv(BrokerEnv):
    """A training environment in which each account trades one of the given pairs.

    A step lasts `every` bars. An episode lasts `episode` steps from a random start, or else is one pass through `rows`.
    """

    def __init__(
        self,
        training: Training,
        params: PairsParams,
        every: int,
        pairs: list[Pair],
        rows: range,
        accounts: int,
        episode: int = 0,
    ) -> None:
        self.state_size = len(input_names(params))
        self._episode_bars = min(episode * every or len(rows), len(rows) - 1)
        self.length = math.ceil(self._episode_bars / every)
        self.shape = len(training.seeds), accounts
        self._params, self._rows, self._every = params, rows, every
        self._rules = Rules.of(params)

        symbols = dict.fromkeys(symbol for pair in pairs for symbol in (pair.a, pair.b))
        panel = training.panel.only(list(symbols))[: rows.stop]
        pair_index = np.tile(np.arange(accounts) % len(pairs), len(training.seeds))  # for each account
        self._features = np.concatenate([pair_features(pair, panel, params, every) for pair in pairs])
        self._feature_offsets = pair_index * len(panel)
        self._hedges = np.array([pair.hedge for pair in pairs])[pair_index]
        self._units = np.array([reward_unit(pair, panel[rows.start :], params, every) for pair in pairs])[pair_index]
        self._cooling = np.zeros(len(pair_index), np.int64)  # the bars until each may trade again
        self._done = np.zeros(self.shape, bool)  # episodes are only truncated, so a last state still has a value

        columns = np.array([[panel.column(pair.a), panel.column(pair.b)] for pair in pairs])[pair_index]
        self.broker = Broker(panel, training.terms.with_risk(RISK), columns, recorded=False)
        self._row, self._equity = self.broker.accounts["row"], self.broker.accounts["equity"]
        self._held, self._entries = self.broker.positions["quantity"], self.broker.positions["entry"]
        self._orders = self.broker.positions["request"], self.broker.positions["amount"]

    def reset(self, generators: Sequence[np.random.Generator]) -> np.ndarray:
        room = len(self._rows) - self._episode_bars
        starts = [generator.integers(room, size=self.shape[1]) for generator in generators]
        self.broker.restart(slice(None), self._rows.start + np.concatenate(starts))
        self.broker.accounts["together"] = True
        self._cooling[:] = 0
        self._bars_left = self._episode_bars
        return self._advance(1)

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        before = self._equity.copy()
        account = self._held, self._entries, before, self._cooling
        act(self._rules, actions.ravel(), self._current, self._hedges, *account, *self._orders)
        bars = min(self._every, self._bars_left)
        self._bars_left -= bars
        states = self._advance(bars)
        rewards = rewards_of(self._params, before, self._equity, self._units)
        return states, rewards.reshape(self.shape), self._done

    def _advance(self, bars: int) -> np.ndarray:
        self.broker.advance(bars)
        self._current = self._features.take(self._feature_offsets + self._row, axis=0)
        states = observe(self._rules, self._current, self._held, self._equity, self.broker.initial_cash)
        return states.astype(np.float32).reshape(*self.shape, -1)
