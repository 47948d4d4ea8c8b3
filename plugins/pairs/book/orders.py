"""Turns the network's values into the book's orders, within its size, the account's limits and the market's rules."""

from typing import NamedTuple

import numpy as np

from paperdesk import AccountView, Panel
from paperdesk.market.bars import SHORT_SALE_TRIGGER

from ..params import PairsParams
from .inputs import Fits
from .network import SIDES
from .state import Book

_USABLE = 0.98  # of a limit, since costs and the overnight gap come on top


class Plan(NamedTuple):
    """The orders of one step."""

    quantities: dict[str, float]  # by symbol
    together: bool
    changed: dict[int, int]  # the new side of each pair that trades, by its index in the book
    held_back: int  # the pairs that the network would open, but for which there is no room


def book_size(params: PairsParams, today: Panel) -> int:
    """Return the most pairs that are open at once, of which no two share a symbol."""
    bars = today.bars[-1]
    return max(min(params.book, int((bars["member"] & (bars["mark"] > 0)).sum()) // 2), 1)


def long_quantities(value: np.ndarray | float, hedge: np.ndarray | float, prices: np.ndarray) -> np.ndarray:
    """Return the signed whole shares of a long position with legs of this total value, or zeros if it buys too few.

    The last axis of `prices` and of the result is the two legs.
    """
    values = np.stack([value / (1 + hedge), -value * hedge / (1 + hedge)], axis=-1)
    quantities = np.trunc(values / prices)
    return quantities * (np.abs(quantities) > 0).all(axis=-1, keepdims=True)


def has_traded(bars: np.ndarray) -> np.ndarray:
    """Return a mask of the bars that were a trade. A symbol without one is unlikely to fill at the next open."""
    return (bars["close"] > 0) & (bars["volume"] != 0) & ~bars["stale"]


def plan_orders(
    book: Book, fits: Fits, q_values: np.ndarray, today: Panel, account: AccountView, params: PairsParams
) -> Plan:
    """Close what the network or a retirement has ended, and open the pairs that it values most above staying flat.

    The orders fill together, so that no leg is left alone. So those that are bound to fail are left out.
    """
    held, pairs = account.quantities, book["pairs"]
    is_trading = has_traded(today.bars[0])
    legs = np.column_stack([fits.a, fits.b])
    sides = np.array([pair["side"] for pair in pairs], int)
    wanted = SIDES[q_values.argmax(axis=1)]
    is_changing = (wanted != sides) & is_trading[legs].all(axis=1)
    changed = dict.fromkeys(np.flatnonzero(is_changing & (sides != 0)).tolist(), 0)
    kept = legs[(sides != 0) & ~is_changing]
    targets = np.where(is_trading, 0.0, held)
    targets[kept] = held[kept]

    # Whatever refused the last step's orders must not hold up the closings again.
    only_closes = book["turnover"] == account.turnover and bool((targets != held).any())
    is_watched = np.array([not pair["misses"] for pair in pairs], bool)
    candidates = np.flatnonzero(is_changing & (wanted != 0) & is_watched & (not only_closes))
    gains = q_values.max(axis=1) - q_values[:, 0]
    if len(candidates):
        room = _Room(targets, len(kept), today, account, params)
        for index in candidates[np.argsort(-gains[candidates], kind="stable")].tolist():
            side = int(wanted[index])
            quantities = room.take(legs[index], side, fits.hedge.item(index), is_turning=bool(sides[index]))
            if quantities.any():
                targets[legs[index]], changed[index] = quantities, side
                pairs[index]["owns_legs"] = True

    together = not only_closes and bool(changed)
    if not together:  # nothing is held up, so also ask for the halted symbols that no pair owns
        targets[~is_trading] = 0
        targets[kept] = held[kept]
    book["turnover"] = account.turnover if together else None
    orders = targets - held
    quantities = {today.symbols[column]: float(orders[column]) for column in np.flatnonzero(orders)}
    return Plan(quantities, together, changed, sum(not changed.get(index) for index in candidates.tolist()))


class _Room:
    """The places in the book, the symbols and the gross exposure that are left for a step's new pairs."""

    def __init__(
        self, kept: np.ndarray, open_pairs: int, today: Panel, account: AccountView, params: PairsParams
    ) -> None:
        bars, terms, equity = today.bars[0], account.trading_terms, max(account.equity, 0.0)
        size = book_size(params, today)
        self._prices = bars["mark"]
        self._places = size - open_pairs
        self._is_free = account.quantities == 0
        self._may_short = (bars["fell"] == 0) & ~(bars["low"] <= bars["reference"] * SHORT_SALE_TRIGGER)
        self._pair_value = params.gross * equity / size
        self._largest_leg = _USABLE * terms.position_cap * equity
        self._exposure = _USABLE * terms.gross_exposure * equity - np.nansum(np.abs(kept) * self._prices)

    def take(self, legs: np.ndarray, side: int, hedge: float, is_turning: bool) -> np.ndarray:
        """Reserve room for a pair and return its legs' signed shares, which are zeros if there is no room."""
        short_leg = legs[int(side > 0)]
        if self._places <= 0 or not (is_turning or self._is_free[legs].all()) or not self._may_short[short_leg]:
            return np.zeros(2)
        value = min(self._pair_value, max(self._exposure, 0.0), self._largest_leg * (1 + hedge) / max(hedge, 1))
        quantities = side * long_quantities(value, hedge, self._prices[legs])
        if quantities.any():
            self._places -= 1
            self._is_free[legs] = False
            self._exposure -= value
        return quantities
