"""The minute agent's training environment, and its rules for turning actions into orders, which trading uses too."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor

from paperdesk import Panel, Terms
from paperdesk.broker.broker import Broker
from paperdesk.broker.enums import RequestKind
from paperdesk.learning.device import upload
from paperdesk.learning.dqn.learner import BrokerEnv
from paperdesk.market.times import MINUTE
from paperdesk.market.venues import VENUES, Market

from .features import Windows, session_times
from .network import Action
from .params import MinuteParams

_ROW, _COLUMN, _SIDE, _CASH = range(4)  # of a state; float32 holds every row exactly, since training takes under 2**24


def target_sides(params: MinuteParams, market: Market) -> np.ndarray:
    """Return an array of the side to hold (1, -1 or 0), indexed by `must_be_flat`, the side before and the action."""
    targets = np.zeros((2, 3, len(Action)), np.float32)
    targets[0, :, Action.BUY] = 1
    targets[0, :, Action.SELL] = -1 if VENUES[market].allows_shorts else 0
    targets[0, :, Action.HOLD] = (0, 1, -1) if params.hold == "keep" else 0
    return targets


@njit(cache=True)
def needs_order(trades: Any, target: Any, last_target: Any, value: Any, budget: Any, min_value: Any) -> Any:
    """Return whether to order, as the side `target` (1, -1 or 0) differs from `last_target` or from `value`'s sign.

    A buy or sell action (`trades`) also orders if `min_value` of the `budget` lies idle. It takes numbers or arrays.
    """
    tops_up = trades & (target != 0) & (budget - np.abs(value) >= min_value)
    return (target != last_target) | (target != np.sign(value)) | tops_up


def must_be_flat(panel: Panel, bell: int | None) -> np.ndarray:
    """Return a mask of bars whose orders fill in a session's last bar or `bell` minutes, given a bell and a close."""
    if bell is None or VENUES[panel.market].always_open:
        return np.zeros(len(panel), bool)
    opens, closes = session_times(panel)
    fills_at = panel.clock["time"] + panel.interval
    return (fills_at >= closes - max(bell * MINUTE, panel.interval)) | (fills_at < opens)


class TrainingData(NamedTuple):
    """The market data and account terms that the minute agent's training and validation environments share."""

    panel: Panel
    terms: Terms
    windows: Windows
    unit: float  # the standard deviation of a bar's return, which scales the rewards
    extra_costs: np.ndarray  # as TradingCost.extra returns them
    chance_returns: np.ndarray  # each symbol's mean return a bar, where it may be chance; rewards leave it out


class MinuteEnv(BrokerEnv):
    """A training environment in which each account puts all its equity in one symbol, long or short.

    `spans` has the column, first row and end of each run of tradable bars. An episode lasts `episode` bars from a
    random start. Without `episode`, the spans are cut into equal parts, and each account plays one.
    """

    state_size = 4

    def __init__(
        self, data: TrainingData, params: MinuteParams, spans: np.ndarray, seeds: int, accounts: int, episode: int = 0
    ) -> None:
        self._data, self._params, self._episode = data, params, episode
        self._targets = target_sides(params, data.panel.market)
        self._near_close = must_be_flat(data.panel, params.bell).astype(int)
        self._marks = data.panel.bars["mark"]
        self._columns, firsts, self._ends = spans.T
        steps = self._ends - firsts - 1
        parts_of_longest = max(round(accounts * steps.max() / steps.sum()), 1)
        self.length = int(min(episode or max(steps.max() // parts_of_longest, 2), steps.max()))
        self._start_counts = (steps - self.length + 1).clip(0) if episode else steps // self.length  # for each span
        self.shape = (seeds, accounts if episode else int(self._start_counts.sum()))

        self.broker = Broker(data.panel, data.terms, np.zeros((np.prod(self.shape), 1), int), recorded=False)
        self._accounts, self._positions = self.broker.accounts, self.broker.positions[:, 0]
        self.row, self.column, self.equity = self._accounts["row"], self._positions["column"], self._accounts["equity"]
        self.last_targets = np.zeros(len(self.row), np.float32)

    def reset(self, generators: Sequence[np.random.Generator]) -> np.ndarray:
        seeds, accounts = self.shape
        totals = self._start_counts.cumsum()
        if self._episode:
            picks = np.concatenate([generator.integers(totals[-1], size=accounts) for generator in generators])
        else:
            picks = np.tile(np.arange(accounts), seeds)
        span = totals.searchsorted(picks, "right")
        later = totals[span] - picks - 1  # counted from the end, so that the newest bars are played
        starts = self._ends[span] - 1 - self.length - later * (1 if self._episode else self.length)
        self.broker.restart(slice(None), starts, self._columns[span, None])
        self.broker.advance()
        self.last_targets[:] = 0
        return self._observe()

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        actions = actions.ravel()
        before = self.equity.copy()
        quantities, prices = self._positions["quantity"], self._marks[self.row, self.column]
        targets = self._targets[self._near_close[self.row], np.sign(quantities).astype(int), actions]
        min_values = (self._params.min_order or np.inf) * prices
        trades = actions != Action.HOLD.value
        ordering = needs_order(trades, targets, self.last_targets, quantities * prices, before, min_values)
        self.broker.place_many(RequestKind.WEIGHT, targets[:, None], where=ordering[:, None])
        self.last_targets[:] = targets
        self.broker.advance()

        chance_gains = self._positions["quantity"] * prices * self._data.chance_returns[self.column]
        change = self.equity - before - np.nan_to_num(chance_gains)
        rewards = change if self._params.reward == "value" else change / before / self._data.unit
        bankrupt = self.equity < self._marks[self.row, self.column] * self._positions["min_buy"]
        if bankrupt.any():
            self.broker.restart(bankrupt, self.row[bankrupt] + 1)
            self.last_targets[bankrupt] = 0
        return self._observe(), rewards.reshape(self.shape), bankrupt.reshape(self.shape)

    def to(self, device: torch.device) -> None:
        self._windows = self._data.windows.on(device)
        self._device_targets, self._device_near_close = upload(self._targets, device), upload(self._near_close, device)
        self._extra_costs = upload(self._data.extra_costs[..., None], device)

    def inputs(self, states: Tensor) -> tuple[Tensor, ...]:
        rows, columns, sides, _ = states.long().unbind(-1)
        targets = self._device_targets[self._device_near_close[rows], sides]
        side, cash = states[..., _SIDE, None], states[..., _CASH, None]
        return self._windows.at(rows, columns), side, cash, targets, self._extra_costs[rows, columns]

    def _observe(self) -> np.ndarray:
        parts = self.row, self.column, np.sign(self._positions["quantity"]), self._accounts["cash"] / self.equity
        return np.stack(parts, axis=1, dtype=np.float32).reshape(*self.shape, -1)
