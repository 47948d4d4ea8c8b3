"""Many accounts, each all in one symbol, trading through the broker."""

from collections.abc import Sequence

import numpy as np

from paperdesk import Panel, Terms
from paperdesk.broker.broker import Broker
from paperdesk.broker.enums import RequestKind
from paperdesk.learning.dqn.env import BrokerEnv

from .features import Windows
from .params import MinuteParams
from .rules import must_be_flat, request_sides, targets_of

_ROW, _COLUMN, _SIDE, _CASH = range(4)  # float32 holds every row exactly, since training takes under 2**24


class MinuteEnvironment(BrokerEnv):
    """`spans` has a column, a first row and an end for each run of bars that can be traded.

    With `episode`, each account begins at a random bar. Without, they cut the spans into parts and take one each.
    """

    state_size = 4

    def __init__(
        self,
        panel: Panel,
        windows: Windows,
        spans: np.ndarray,
        params: MinuteParams,
        terms: Terms,
        unit: float,
        shape: tuple[int, int],
        episode: int | None = None,
    ) -> None:
        self._windows, self._params, self._unit, self._episode = windows, params, unit, episode
        self._targets, self._rung = targets_of(params, panel.market), must_be_flat(panel, params.bell).astype(int)
        self._marks = panel.bars["mark"]
        self._columns, firsts, self._ends = spans.T
        steps = self._ends - firsts - 1
        parts_of_longest = max(round(shape[1] * steps.max() / steps.sum()), 1)
        self.length = int(min(episode or max(steps.max() // parts_of_longest, 2), steps.max()))
        self._choices = (steps - self.length + 1).clip(0) if episode else steps // self.length
        self.shape = (shape[0], shape[1] if episode else int(self._choices.sum()))

        self.broker = Broker(panel, terms, np.zeros((np.prod(self.shape), 1), int), recorded=False)
        self._accounts, self._positions = self.broker.accounts, self.broker.positions[:, 0]
        self.row, self.column, self.equity = self._accounts["row"], self._positions["column"], self._accounts["equity"]
        self.aims = np.zeros(len(self.row), np.float32)

    def reset(self, generators: Sequence[np.random.Generator]) -> np.ndarray:
        seeds, accounts = self.shape
        if self._episode:
            picks = np.concatenate([generator.integers(self._choices.sum(), size=accounts) for generator in generators])
        else:
            picks = np.tile(np.arange(accounts), seeds)
        span = self._choices.cumsum().searchsorted(picks, "right")
        later = self._choices.cumsum()[span] - picks - 1  # counted from the end, so that the newest bars are played
        starts = self._ends[span] - 1 - self.length - later * (1 if self._episode else self.length)
        self.broker.restart(slice(None), starts, self._columns[span, None])
        self.broker.advance()
        self.aims[:] = 0
        return self._observe()

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        positions, before, actions = self._positions, self.equity.copy(), actions.ravel()
        quantities, prices = positions["quantity"], self._marks[self.row, self.column]
        targets = self._targets[self._rung[self.row], np.sign(quantities).astype(int), actions]
        asked = request_sides(actions, targets, self.aims, quantities, prices, before, self._params.min_order or np.inf)
        self.broker.place_many(RequestKind.WEIGHT, targets[:, None], where=asked[:, None])
        self.aims[:] = targets
        self.broker.advance()

        change = self.equity - before
        rewards = change if self._params.reward == "value" else change / before / self._unit
        if (broke := self.equity < self._marks[self.row, self.column] * positions["min_buy"]).any():
            self.broker.restart(broke, self.row[broke] + 1)
            self.aims[broke] = 0
        return self._observe(), rewards.reshape(self.shape), broke.reshape(self.shape)

    def inputs(self, states: np.ndarray) -> tuple[np.ndarray, ...]:
        rows, columns, sides = (states[..., part].astype(int) for part in (_ROW, _COLUMN, _SIDE))
        targets = self._targets[self._rung[rows], sides]
        return self._windows.at(rows, columns), states[..., _SIDE, None], states[..., _CASH, None], targets

    def _observe(self) -> np.ndarray:
        parts = self.row, self.column, np.sign(self._positions["quantity"]), self._accounts["cash"] / self.equity
        return np.stack(parts, axis=1, dtype=np.float32).reshape(*self.shape, -1)
