"""Many accounts, each trading one stock through the broker."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paperdesk import Panel, Terms
from paperdesk.broker.broker import Broker
from paperdesk.learning.dqn.env import BrokerEnv

from . import states as at
from .params import IstgParams
from .rewards import RewardScale, Trade
from .single_stock import AccountArrays, SingleStockPolicyState
from .states import NO_TRADE, STATE_SIZE, STEPS, network_inputs
from .tradability import Tradability


@dataclass(frozen=True)
class TrainingData:
    panel: Panel
    terms: Terms
    features: np.ndarray  # scaled
    quotes: Tradability
    gauge: RewardScale


class EvalEnv(BrokerEnv):
    """Each seed's accounts take the given stocks once through `rows`, as the agent would."""

    state_size = STATE_SIZE

    def __init__(
        self, stocks: TrainingData, params: IstgParams, rows: range, columns: np.ndarray, seeds: int, pages: int = 0
    ) -> None:
        self.stocks, self.params, self.rows, self.shape = stocks, params, rows, (seeds, len(columns))
        self.length = (len(rows) - 1) // params.horizon
        self.broker = Broker(stocks.panel, stocks.terms, np.tile(columns, seeds)[:, None], recorded=False)
        accounts, positions = self.broker.accounts, self.broker.positions[:, 0]
        self.row, self.column, self._accounts = accounts["row"], positions["column"], accounts
        self.books = AccountArrays(
            self.broker.initial_cash, accounts["cash"], accounts["equity"], positions["quantity"], positions["entry"]
        )
        self.alone = SingleStockPolicyState(params, {}, len(accounts), pages)
        self.orders = np.zeros((3, len(accounts)))  # how many were purchases, were sales, and were not filled

    def reset(self, generators: Sequence[np.random.Generator]) -> np.ndarray:
        self.begin(self.column.copy())
        return self.observe()

    def begin(self, columns: np.ndarray) -> None:
        self.broker.restart(slice(None), self.rows.start, columns[:, None])
        self.broker.advance()
        self.alone.begin(slice(None), 0 if self.params.start_held == "random" else self.params.start_held)
        self.orders[:] = 0
        self.quotes = self._quotes_since(self.row - 1)

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rewards = self.trade(actions)
        return self.observe(), rewards, np.zeros(self.shape, bool)

    def trade(self, actions: np.ndarray) -> np.ndarray:
        """Fill the actions and go on to the next decision. Returns the rewards."""
        params, books, accounts, gauge = self.params, self.books, self._accounts, self.stocks.gauge
        requests, amounts = self.alone.order(actions.ravel(), books, self.quotes)
        self.broker.place_many(requests[:, None], amounts[:, None], where=requests[:, None] != 0)
        accounts["unlevered"] = True
        row, before, paid = self.row.copy(), books.equity.copy(), accounts["fees"] + accounts["slippage"]
        self.broker.advance(params.horizon)

        self.quotes = quotes = self._quotes_since(row)
        paid = accounts["fees"] + accounts["slippage"] - paid
        trade = self._trade_at(row + 1, self.column, *self.alone.outcome(books.quantity, quotes), quotes.close)
        self.orders += actions.ravel() > NO_TRADE, actions.ravel() < NO_TRADE, trade.unfilled > 0
        gain = trade.gain() if params.reward == "trade" else books.equity - before + paid
        gain -= trade.deductions(params) + (paid if params.fee is None else 0)
        gain /= np.maximum(before, 1e-9) if params.reward == "return" else books.capital
        held = np.nan_to_num(books.quantity * quotes.close) / np.maximum(books.equity, 1e-9)
        gain -= held * (gauge.market[self.row, self.column] - gauge.market[row, self.column])
        return (gain / gauge.unit).reshape(self.shape)

    def observe(self) -> np.ndarray:
        return self.alone.observe(self.books, self.quotes, self.row, self.column).reshape(*self.shape, -1)

    def inputs(self, states: np.ndarray) -> tuple[np.ndarray, ...]:
        return network_inputs(self.params, self.stocks.features, self.alone.diary, states)

    def _quotes_since(self, rows: np.ndarray) -> Tradability:
        table = self.stocks.quotes
        cells = self.row * table.close.shape[1] + self.column
        quotes = Tradability(*(values.take(cells) for values in table))
        for back in range(1, self.params.horizon):
            quotes.split[:] *= np.where(self.row - back > rows, table.split[self.row - back, self.column], 1)
        return quotes

    def _trade_at(
        self, rows: np.ndarray, columns: np.ndarray, filled: np.ndarray, unfilled: np.ndarray, close: np.ndarray
    ) -> Trade:
        opens = self.stocks.panel.bars["open"][rows, columns]
        price = np.nan_to_num(np.where(opens > 0, opens, close))
        return Trade(filled, unfilled, price, np.nan_to_num(close) - price)


class TrainEnv(EvalEnv):
    """For learning: each account draws a stock, and another when its episode ends."""

    def __init__(self, stocks: TrainingData, params: IstgParams, rows: range, seeds: int) -> None:
        length = params.episode or len(rows) // params.horizon
        # A page must outlast every transition that points to it, and the rounds that seed the memory.
        pages = (params.memory // (params.accounts * length) + 2 + params.good_episodes) * (length + 1)
        pages += 2 * len(rows) * bool(params.demonstrations)
        super().__init__(stocks, params, rows, np.zeros(params.accounts, int), seeds, pages)
        self.length = length
        self._last_start = rows.stop - 2 - params.horizon
        starts = stocks.quotes.buyable[rows.start : self._last_start + 1]
        if not params.episode:
            starts = starts & (starts.cumsum(axis=0) == 1)
        self._starts = np.argwhere(starts) + np.array([rows.start, 0])

    def reset(self, generators: Sequence[np.random.Generator]) -> np.ndarray:
        self._generators = generators
        self._draw(np.ones(self.shape, bool))
        return self.observe()

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rewards = self.trade(actions)
        ended = (self.row > self._last_start).reshape(self.shape) | (self.returns() < -(self.params.loss_limit or 1))
        if ended.any():
            self._draw(ended)
        return self.observe(), rewards, ended

    def known_values(self, states: np.ndarray, next_states: np.ndarray) -> np.ndarray | None:
        if not self.params.known_values:
            return None
        not_done = next_states[..., at.ROW, None] == states[..., at.ROW, None] + 1
        best_next = self._each_reward(next_states).max(axis=-1, keepdims=True)
        return (self._each_reward(states) + self.params.discount * not_done * best_next).astype(np.float32)

    @property
    def checkpoint_arrays(self) -> dict[str, np.ndarray]:
        return {name: self.alone.memory[name] for name in ("diary", "page")}

    def _draw(self, ended: np.ndarray) -> None:
        draws = [generator.random((count, 3)) for generator, count in zip(self._generators, ended.sum(1), strict=True)]
        cell, opening, no_ops = np.concatenate(draws).T
        which, params = np.flatnonzero(ended), self.params
        rows, columns = self._starts[(cell * len(self._starts)).astype(int)].T
        self.broker.restart(which, rows + 1, columns[:, None])  # an account with no shares needs no marking
        opening = opening if params.start_held == "random" else params.start_held
        self.alone.begin(which, opening, (no_ops * (params.no_ops + 1)).astype(int))
        if len(which) == ended.size:
            self.quotes = self._quotes_since(self.row - 1)
        for now, table in zip(self.quotes, self.stocks.quotes, strict=True):
            now[which] = table[rows, columns]

    def _each_reward(self, states: np.ndarray) -> np.ndarray:
        """Every action's single-trade reward, from the next day's prices."""
        rows, columns = states[..., at.ROW, None].astype(int) + 1, states[..., at.COLUMN, None].astype(int)
        quotes, lot = self.stocks.quotes, self.params.lot
        steps = STEPS.clip(-states[..., at.SELLS, None], states[..., at.BUYS, None])
        steps = steps * (quotes.traded[rows, columns] > 0)
        trade = self._trade_at(rows, columns, steps * lot, np.abs(STEPS - steps) * lot, quotes.close[rows, columns])
        return (trade.gain() - trade.deductions(self.params)) / self.books.capital / self.stocks.gauge.unit
