"""ISTG's training and evaluation environments and their rewards. Penalties change a reward, and never the cash."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from paperdesk import Panel, Terms
from paperdesk.broker.broker import Broker
from paperdesk.learning.device import CPU, upload
from paperdesk.learning.dqn.learner import BrokerEnv

from . import states as fields
from .feature_table import FeatureTable
from .inputs import NetworkInputs
from .params import IstgParams
from .states import NO_TRADE, STATE_SIZE, STEPS, AccountArrays, SingleStockPolicyState, nan_to_zero
from .tradability import Tradability, TradabilityTable


class RewardScale(NamedTuple):
    """The unit in which rewards are measured, and the market return that is subtracted from them."""

    unit: float  # the usual size of a reward, as a return
    hedged: float  # the share of the market's moves that is taken out
    market: np.ndarray  # days × symbols: the running sum of what is taken out


def fit_reward_scale(panel: Panel, rows: range, params: IstgParams) -> RewardScale:
    """Fit the rewards' unit, and the share of the market's moves to subtract from them, on the training `rows`.

    The market's moves are most of a reward's noise, and say nothing about which stock to hold. A stock's market
    is the other stocks, so where they move on their own, nothing is taken out.
    """
    traded = (panel.bars["close"] > 0) & panel.bars["member"]
    returns = _daily_returns(panel) * traded
    others = (returns.sum(axis=1, keepdims=True) - returns) / np.maximum(traded.sum(axis=1, keepdims=True) - 1, 1)
    others *= traded
    stock, market = (values[rows.start : rows.stop][traded[rows.start : rows.stop]] for values in (returns, others))
    share = params.hedge * np.clip(stock @ market / max(market @ market, 1e-18), 0, 1)
    deviation = float(np.std(stock - share * market)) if len(stock) else 0.0
    unit = params.reward_unit or max(deviation, 1e-6) * params.horizon**0.5
    taken_out = np.zeros(others.shape)  # the warm-up's rows are not written to, so they take no memory
    taken_out[rows.start :] = (share * others).cumsum(axis=0)[rows.start :]
    return RewardScale(unit, float(share), taken_out)


def _daily_returns(panel: Panel) -> np.ndarray:
    prices = panel.adjusted()
    returns = np.zeros(prices.shape)
    returns[1:] = prices[1:] / prices[:-1] - 1
    return np.nan_to_num(returns, copy=False)


class TrainingData(NamedTuple):
    """The market data, account terms and reward scale that ISTG's environments share."""

    panel: Panel
    terms: Terms
    features: FeatureTable  # scaled
    tradability: TradabilityTable
    reward_scale: RewardScale


class EvalEnv(BrokerEnv):
    """An environment in which each account trades one of the given stocks once through `rows`, as the agent would."""

    state_size = STATE_SIZE

    def __init__(
        self, data: TrainingData, params: IstgParams, rows: range, columns: np.ndarray, seeds: int, slots: int = 0
    ) -> None:
        self.data, self.params, self.rows = data, params, rows
        self.shape = seeds, len(columns)
        self.length = (len(rows) - 1) // params.horizon
        self.broker = Broker(data.panel, data.terms, np.tile(columns, seeds)[:, None], recorded=False)
        accounts, positions = self.broker.accounts, self.broker.positions[:, 0]
        self.row, self.column = accounts["row"], positions["column"]
        cash, equity = accounts["cash"], accounts["equity"]
        self.balances = AccountArrays(self.broker.initial_cash, cash, equity, positions["quantity"], positions["entry"])
        self.policy_state = SingleStockPolicyState(params, {}, len(accounts), slots)
        self.order_counts = np.zeros((3, len(accounts)))  # of purchases, of sales, and of orders left unfilled
        self.to(CPU)

    def to(self, device: torch.device) -> None:
        history = upload(self.policy_state.account_history, device)
        self._inputs = NetworkInputs(self.params, *self.data.features.on(device), history)

    def reset(self, generators: Sequence[np.random.Generator]) -> np.ndarray:
        return self.begin(self.column.copy())

    def begin(self, columns: np.ndarray) -> np.ndarray:
        self.broker.restart(slice(None), self.rows.start, columns[:, None])
        self.broker.advance()
        self.policy_state.begin(slice(None), 0 if self.params.start_held == "random" else self.params.start_held)
        self.order_counts[:] = 0
        self.stocks = self._stocks_since(self.row - 1)
        return self._observe()

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rewards = self._trade(actions)
        return self._observe(), rewards, np.zeros(self.shape, bool)

    def _trade(self, actions: np.ndarray) -> np.ndarray:
        """Send the actions to the broker, advance to the next decision, and return the rewards."""
        params, balances = self.params, self.balances
        accounts = self.broker.accounts
        requests, amounts = self.policy_state.order(actions.ravel(), balances, self.stocks)
        self.broker.place_many(requests[:, None], amounts[:, None], where=requests[:, None] != 0)
        accounts["unlevered"] = True
        row, column, before = self.row.astype(np.intp), self.column.astype(np.intp), balances.equity.copy()
        paid = accounts["fees"] + accounts["slippage"]
        self.broker.advance(params.horizon)

        self.stocks = stocks = self._stocks_since(row)
        paid = accounts["fees"] + accounts["slippage"] - paid
        filled, unfilled = self.policy_state.outcome(balances.quantity, stocks)
        self.order_counts += np.stack([actions.ravel() > NO_TRADE, actions.ravel() < NO_TRADE, unfilled > 0])
        price, move = _price_and_move(self.data.panel.bars["open"][row + 1, column], stocks.close)
        gain, penalty = self._gain_and_penalty(filled, unfilled, price, move)
        if params.reward != "trade":
            gain = balances.equity - before + paid
        gain -= penalty + (paid if params.fee is None else 0)
        gain /= np.maximum(before, 1e-9) if params.reward == "return" else balances.capital
        held = nan_to_zero(balances.quantity * stocks.close) / np.maximum(balances.equity, 1e-9)
        market = self.data.reward_scale.market
        gain -= held * (market[self.row, column] - market[row, column])
        return (gain / self.data.reward_scale.unit).reshape(self.shape)

    def _observe(self) -> np.ndarray:
        states = self.policy_state.observe(self.balances, self.stocks, self.row, self.column)
        if self.params.account:
            self._upload_history(self.policy_state.arrays["page"].item())
        return states.reshape(*self.shape, -1)

    def _upload_history(self, slots: int | slice) -> None:
        newest = torch.from_numpy(self.policy_state.account_history[slots])
        self._inputs.account_history[slots].copy_(newest, non_blocking=True)

    def inputs(self, states: Tensor) -> tuple[Tensor, ...]:
        return self._inputs(states)

    def _stocks_since(self, rows: np.ndarray) -> Tradability:
        now, columns = self.row.astype(np.intp), self.column.astype(np.intp)  # numpy indexes fastest with these
        stocks = self.data.tradability.at(now, columns)
        splits = self.data.panel.bars["split"]
        for back in range(1, self.params.horizon):
            stocks.split[:] *= np.where(now - back > rows, splits[now - back, columns], 1)
        return stocks

    def _gain_and_penalty(self, filled: Any, unfilled: Any, price: Any, move: Any) -> tuple[Any, Any]:
        """Return the gain of shares `filled` at a price that then moves, and fees plus penalties. Tensors work too."""
        gain = filled * move
        rate = (self.params.fee or 0) + self.params.timing_penalty * (gain < 0)
        return gain, (rate * abs(filled) + self.params.unfilled_penalty * unfilled) * price


def _price_and_move(opens: np.ndarray, closes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the price at which an order fills, and its change from there to the close."""
    price = nan_to_zero(np.where(opens > 0, opens, closes))
    return price, nan_to_zero(closes) - price


class TrainEnv(EvalEnv):
    """A training environment in which each account draws a random stock and start, and again when its episode ends."""

    def __init__(self, data: TrainingData, params: IstgParams, rows: range, seeds: int) -> None:
        length = params.episode or len(rows) // params.horizon
        # A slot of the account history must outlast every transition that points to it, prefilled ones included.
        slots = (params.memory // (params.accounts * length) + 2 + params.good_episodes) * (length + 1)
        slots += 2 * len(rows) if params.demonstrations else 0
        super().__init__(data, params, rows, np.zeros(params.accounts, int), seeds, slots)
        self.length = length
        self._last_start = rows.stop - 2 - params.horizon
        starts = data.tradability.buyable[rows.start : self._last_start + 1]
        if not params.episode:
            starts = starts & (starts.cumsum(axis=0) == 1)
        self._starts = np.flatnonzero(starts).astype(np.int32)

    def reset(self, generators: Sequence[np.random.Generator]) -> np.ndarray:
        self._generators = generators
        self._restart(np.ones(self.shape, bool))
        return self._observe()

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rewards = self._trade(actions)
        ended = (self.row > self._last_start).reshape(self.shape) | (self.returns() < -(self.params.loss_limit or 1))
        if ended.any():
            self._restart(ended)
        return self._observe(), rewards, ended

    def to(self, device: torch.device) -> None:
        super().to(device)
        if self.params.known_values:
            stocks = self.data.tradability.at(slice(self.rows.start, self.rows.stop))
            opens = self.data.panel.bars["open"][self.rows.start : self.rows.stop]
            days = np.stack([*_price_and_move(opens, stocks.close), stocks.traded > 0], axis=-1, dtype=np.float32)
            self._days, self._steps = upload(days, device), upload(STEPS, device)

    def known_values(self, states: Tensor, next_states: Tensor) -> Tensor | None:
        if not self.params.known_values:
            return None
        not_done = next_states[..., fields.ROW, None] == states[..., fields.ROW, None] + 1
        rewards, next_rewards = self._action_rewards(torch.stack([states, next_states]))
        return rewards + self.params.discount * not_done * next_rewards.amax(-1, keepdim=True)

    @property
    def checkpoint_arrays(self) -> dict[str, np.ndarray]:
        return {name: self.policy_state.arrays[name] for name in ("diary", "page")}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        self._upload_history(slice(None))

    def _restart(self, ended: np.ndarray) -> None:
        draws = [generator.random((count, 3)) for generator, count in zip(self._generators, ended.sum(1), strict=True)]
        start, opening, no_ops = np.concatenate(draws).T
        which = np.flatnonzero(ended)
        days, columns = np.divmod(self._starts[(start * len(self._starts)).astype(int)], len(self.data.panel.symbols))
        rows = self.rows.start + days
        self.broker.restart(which, rows + 1, columns[:, None])  # an account with no shares needs no marking
        opening = opening if self.params.start_held == "random" else self.params.start_held
        self.policy_state.begin(which, opening, (no_ops * (self.params.no_ops + 1)).astype(int))
        if len(which) == ended.size:
            self.stocks = self._stocks_since(self.row - 1)
        for now, restarted in zip(self.stocks, self.data.tradability.at(rows, columns), strict=True):
            now[which] = restarted

    def _action_rewards(self, states: Tensor) -> Tensor:
        """Return the reward that every action's trade would earn in these states, from the next day's prices."""
        days, columns = states[..., fields.ROW].long() + (1 - self.rows.start), states[..., fields.COLUMN].long()
        price, move, is_traded = self._days[days, columns].split(1, dim=-1)
        steps = self._steps.clamp(-states[..., fields.SELLS, None], states[..., fields.BUYS, None]) * is_traded
        gain, penalty = self._gain_and_penalty(steps, (self._steps - steps).abs(), price, move)
        return (gain - penalty) * (self.params.lot / self.balances.capital / self.data.reward_scale.unit)
