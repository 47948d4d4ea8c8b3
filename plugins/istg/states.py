"""How single-stock accounts become states, and actions become orders, in training and trading.

A state is ten numbers that point into the feature tables, which keeps the replay buffer small.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from paperdesk import AccountView
from paperdesk.broker.enums import RequestKind

from .features import ACCOUNT_FEATURES
from .params import IstgParams
from .tradability import Tradability

# A state's place in the market features and in the account history, and how many days back its frames may reach.
ROW, COLUMN, SLOT, ACCOUNT, DEPTH = range(5)
# The share of equity in the stock and in one step; how many steps it can sell and buy; whether it must do neither.
HELD, STEP_SIZE, SELLS, BUYS, WAITS = range(5, 10)
STATE_SIZE = 10

NO_TRADE = 10  # the middle action
STEPS = np.arange(-NO_TRADE, NO_TRADE + 1, dtype=np.float32)  # what each action buys, in lots or tenths of equity
_HEADROOM = 1.003  # the cash that a purchase needs, over its value, to cover its costs
# The account's features have no training range, so they are scaled by these bounds.
_LOWEST, _HIGHEST = np.array([[0, 0, 0, 0.5, -NO_TRADE, 0], [3, 1, 3, 1.5, NO_TRADE, 1]])


def nan_to_zero(values: np.ndarray) -> np.ndarray:
    """Return the values with 0 for NaN, in a quarter of the time of `np.nan_to_num`, which also seeks infinities."""
    return np.where(np.isnan(values), 0, values)


class AccountArrays(NamedTuple):
    """The starting capital, and the cash, equity, shares held and entry prices of one or many accounts."""

    capital: float
    cash: np.ndarray
    equity: np.ndarray
    quantity: np.ndarray
    entry: np.ndarray

    @classmethod
    def of(cls, account: AccountView) -> Self:
        cash, equity = np.array([account.cash]), np.array([account.equity])
        return cls(account.initial_cash, cash, equity, account.quantities, account.entry_prices)


class SingleStockPolicyState:
    """Turns single-stock accounts into states and actions into orders, and remembers what both need between days.

    All of that is kept in `arrays`, under the keys of stored agent states and checkpoints, and changed in place.
    """

    def __init__(self, params: IstgParams, arrays: dict[str, np.ndarray], count: int = 1, slots: int = 0) -> None:
        if not arrays:
            slots = slots + params.span if params.account else 1
            arrays["diary"] = np.zeros((slots, count, len(ACCOUNT_FEATURES)), np.float32)
            arrays["page"] = np.zeros(1, np.int64)
            arrays.update({name: np.zeros(count) for name in ("age", "waits", "opening", "had", "wanted")})
        self._params, self.arrays = params, arrays
        self.account_history = arrays["diary"]  # a ring buffer of account features; "page" is its newest slot

    def begin(self, which: np.ndarray | slice, opening: np.ndarray | float, no_ops: np.ndarray | int = 0) -> None:
        """Start episodes in the accounts `which`. Each buys an `opening` share of equity, and idles `no_ops` steps."""
        arrays = self.arrays
        arrays["age"][which] = arrays["had"][which] = arrays["wanted"][which] = 0
        arrays["opening"][which], arrays["waits"][which] = opening, np.maximum(no_ops, np.greater(opening, 0))

    def outcome(self, quantity: np.ndarray, stocks: Tradability) -> tuple[np.ndarray, np.ndarray]:
        """Return two arrays: the signed shares that each account's last order filled, and those left unfilled."""
        filled = quantity - self.arrays["had"] * stocks.split
        wanted = self.arrays["wanted"] * stocks.split
        filled = np.where((wanted != 0) & (np.abs(filled * stocks.close) > stocks.smallest / 2), filled, 0)
        # The broker sizes a weight, so it counts as unfilled only if nothing came of it.
        missing = np.abs(wanted) - np.abs(filled) * (1 if self._params.sizing == "lots" else 1e9)
        return filled, np.where(missing * stocks.close > stocks.smallest / 2, missing, 0)

    def observe(self, balances: AccountArrays, stocks: Tradability, rows: ArrayLike, columns: ArrayLike) -> np.ndarray:
        """Record the accounts' features in the history, and return their states."""
        params, arrays = self._params, self.arrays
        value = nan_to_zero(balances.quantity * stocks.close)
        step = self._step_value(balances, stocks)
        held = value / np.maximum(balances.equity, 1e-9)
        slot = arrays["page"][0] = (arrays["page"][0] + 1) % len(self.account_history)
        if params.account:
            filled, unfilled = self.outcome(balances.quantity, stocks)
            has_entry = balances.quantity * balances.entry > 0
            gain = np.divide(stocks.close, balances.entry, out=np.ones(len(held)), where=has_entry)
            features = balances.cash / balances.capital, held, balances.equity / balances.capital, gain
            features = np.stack([*features, nan_to_zero(filled * stocks.close) / step, unfilled > 0], axis=1)
            self.account_history[slot] = ((features - _LOWEST) / (_HIGHEST - _LOWEST)).clip(0, 1)

        room = balances.cash / _HEADROOM / step + (0 if params.sizing == "lots" else 0.5)
        states = np.empty((len(held), STATE_SIZE), np.float32)
        states[:, ROW], states[:, COLUMN], states[:, SLOT] = rows, columns, slot
        states[:, ACCOUNT] = np.arange(len(held))
        states[:, DEPTH] = np.minimum(stocks.known_days - 1, arrays["age"] if params.account else np.inf)
        states[:, HELD], states[:, STEP_SIZE] = held, step / np.maximum(balances.equity, 1e-9)
        states[:, SELLS] = np.ceil(value / step - 1e-9).clip(0, NO_TRADE) * (stocks.traded > 0)
        states[:, BUYS] = np.floor(room).clip(0, NO_TRADE) * (stocks.buyable & (balances.cash > stocks.smallest))
        states[:, WAITS] = (arrays["age"] < arrays["waits"]) | (stocks.known_days == 0)
        return states

    def order(self, actions: np.ndarray, balances: AccountArrays, stocks: Tradability) -> tuple[np.ndarray, np.ndarray]:
        """Return the kind and the amount of the broker request that each account's action makes. Kind 0 is none."""
        arrays = self.arrays
        steps = actions - NO_TRADE
        if self._params.sizing == "lots":
            kind = RequestKind.ORDER
            wanted = steps * float(self._params.lot)
            amounts = np.maximum(wanted, -balances.quantity)  # it never sells short, even where it could
        else:
            kind = RequestKind.WEIGHT
            held = balances.quantity * stocks.close / np.maximum(balances.equity, 1e-9)
            amounts = nan_to_zero(held + steps / NO_TRADE).clip(0, 1)
            amounts[amounts > 1 - 0.5 / NO_TRADE] = 1
            wanted = nan_to_zero(steps * self._step_value(balances, stocks) / stocks.close)
        opens = (arrays["age"] == 0) & (arrays["opening"] > 0)
        arrays["had"][:], arrays["wanted"][:] = balances.quantity, wanted
        arrays["age"] += 1
        return np.where(opens, RequestKind.WEIGHT, kind * (steps != 0)), np.where(opens, arrays["opening"], amounts)

    def _step_value(self, balances: AccountArrays, stocks: Tradability) -> np.ndarray:
        value = self._params.lot * stocks.close if self._params.sizing == "lots" else balances.equity / NO_TRADE
        return np.fmax(value, 1e-9)
