"""Accounts that each trade one stock: from books to states, and from actions to requests.

Training and trading share this.
"""

from typing import NamedTuple

import numpy as np

from paperdesk.broker.enums import RequestKind

from . import states as at
from .features import ACCOUNT
from .params import IstgParams
from .states import NO_TRADE, STATE_SIZE
from .tradability import Tradability

_HEADROOM = 1.003  # for a purchase's costs
# The account's features have no training range, so these stand for one.
_LOWEST, _HIGHEST = np.array([[0, 0, 0, 0.5, -NO_TRADE, 0], [3, 1, 3, 1.5, NO_TRADE, 1]])


class AccountArrays(NamedTuple):
    capital: float
    cash: np.ndarray
    equity: np.ndarray
    quantity: np.ndarray
    entry: np.ndarray


class SingleStockPolicyState:
    """All that it remembers is in `memory`, which it changes in place."""

    def __init__(self, params: IstgParams, memory: dict[str, np.ndarray], count: int = 1, pages: int = 0) -> None:
        """The diary has a page of the accounts' features for each step, and reuses the oldest."""
        if not memory:
            memory["diary"] = np.zeros((pages + params.span if params.account else 1, count, len(ACCOUNT)), np.float32)
            memory["page"] = np.zeros(1, np.int64)
            memory.update({name: np.zeros(count) for name in ("age", "waits", "opening", "had", "wanted")})
        self._params, self.memory, self.diary = params, memory, memory["diary"]

    def begin(self, which: np.ndarray | slice, opening: np.ndarray | float, no_ops: np.ndarray | int = 0) -> None:
        """New episodes, which first put `opening` of their equity into the stock."""
        memory = self.memory
        memory["age"][which] = memory["had"][which] = memory["wanted"][which] = 0
        memory["opening"][which], memory["waits"][which] = opening, np.maximum(no_ops, np.greater(opening, 0))

    def outcome(self, quantity: np.ndarray, quotes: Tradability) -> tuple[np.ndarray, np.ndarray]:
        """The shares that the last request brought, and those that it did not."""
        filled, wanted = quantity - self.memory["had"] * quotes.split, self.memory["wanted"] * quotes.split
        filled = np.where((wanted != 0) & (np.abs(filled * quotes.close) > quotes.smallest / 2), filled, 0)
        # The broker sizes a weight, so it counts as unfilled only if nothing came of it.
        short = np.abs(wanted) - np.abs(filled) * (1 if self._params.sizing == "lots" else 1e9)
        return filled, np.where(short * quotes.close > quotes.smallest / 2, short, 0)

    def observe(
        self, books: AccountArrays, quotes: Tradability, rows: np.ndarray | int, columns: np.ndarray
    ) -> np.ndarray:
        params, memory = self._params, self.memory
        value, step = np.nan_to_num(books.quantity * quotes.close), self._step_value(books, quotes)
        held = value / np.maximum(books.equity, 1e-9)
        page = memory["page"][0] = (memory["page"][0] + 1) % len(self.diary)
        if params.account:
            filled, unfilled = self.outcome(books.quantity, quotes)
            gain = np.divide(quotes.close, books.entry, out=np.ones(len(held)), where=books.quantity * books.entry > 0)
            own = books.cash / books.capital, held, books.equity / books.capital, gain
            own = np.stack([*own, np.nan_to_num(filled * quotes.close) / step, unfilled > 0], axis=1)
            self.diary[page] = ((own - _LOWEST) / (_HIGHEST - _LOWEST)).clip(0, 1)

        room = books.cash / _HEADROOM / step + (0 if params.sizing == "lots" else 0.5)
        states = np.empty((len(held), STATE_SIZE), np.float32)
        states[:, at.ROW], states[:, at.COLUMN], states[:, at.PAGE] = rows, columns, page
        states[:, at.ACCOUNT] = np.arange(len(held))
        states[:, at.DEPTH] = np.minimum(quotes.known_days - 1, memory["age"] if params.account else np.inf)
        states[:, at.HELD], states[:, at.STRIDE] = held, step / np.maximum(books.equity, 1e-9)
        states[:, at.SELLS] = np.ceil(value / step - 1e-9).clip(0, NO_TRADE) * (quotes.traded > 0)
        states[:, at.BUYS] = np.floor(room).clip(0, NO_TRADE) * (quotes.buyable & (books.cash > quotes.smallest))
        states[:, at.WAITS] = (memory["age"] < memory["waits"]) | (quotes.known_days == 0)
        return states

    def order(self, actions: np.ndarray, books: AccountArrays, quotes: Tradability) -> tuple[np.ndarray, np.ndarray]:
        """Each account's request and its amount."""
        memory, steps = self.memory, actions - NO_TRADE
        if self._params.sizing == "lots":
            request, wanted = RequestKind.ORDER, steps * float(self._params.lot)
            amounts = np.maximum(wanted, -books.quantity)  # it never sells short, even where it could
        else:
            request, held = RequestKind.WEIGHT, books.quantity * quotes.close / np.maximum(books.equity, 1e-9)
            amounts = np.nan_to_num(held + steps / NO_TRADE).clip(0, 1)
            amounts[amounts > 1 - 0.5 / NO_TRADE] = 1
            wanted = np.nan_to_num(steps * self._step_value(books, quotes) / quotes.close)
        opens = (memory["age"] == 0) & (memory["opening"] > 0)
        memory["had"][:], memory["wanted"][:] = books.quantity, wanted
        memory["age"] += 1
        return np.where(opens, RequestKind.WEIGHT, request * (steps != 0)), np.where(opens, memory["opening"], amounts)

    def _step_value(self, books: AccountArrays, quotes: Tradability) -> np.ndarray:
        value = self._params.lot * quotes.close if self._params.sizing == "lots" else books.equity / NO_TRADE
        return np.fmax(value, 1e-9)
