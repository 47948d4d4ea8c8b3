"""The benchmark `equal`: the universe's seasoned members in equal parts, rebalanced at each session's close for free.

It is a portfolio that could have been held. Each session's members are chosen from what was known at the close before.
A holding that does not trade can be neither bought nor sold, so it keeps its shares until it trades again. It is
written down, and paid out in a delisting, as an account's holding is.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from ..broker.instruments import instruments
from ..broker.terms import Terms
from ..market.panel import Panel
from ..market.venues import VENUES

SEASONING_DAYS = 365
_FIRST_WEEK = 7  # a symbol whose bars begin within so many days of the data's own is no new listing


class EqualWeights:
    """The portfolio's state after some bar. `advance` takes it through later ones, in slices of any length."""

    def __init__(self, panel: Panel, terms: Terms, state: dict[str, Any] | None = None) -> None:
        """Go on from `state`. Without it, open at the bar after `panel`, whose bars show when symbols were new."""
        self._symbols, self._venue, self._haircut = panel.symbols, VENUES[panel.market], terms.haircut
        self._rules = instruments(panel)
        state = state or {}
        self._cash: float = state.get("cash", 1.0)
        self._day: int | None = state.get("day")  # the session of the last bar
        self._first_day: int | None = state.get("first_day")  # of the data
        by_symbol = [state.get("symbols", {}).get(symbol, (0.0, 0, None)) for symbol in panel.symbols]
        # Each holding's value at its last price, before any write-down; its symbol's last trade; and its first price.
        self._values, self._traded_on, self._priced_on = np.array(by_symbol, float).reshape(-1, 3).T.copy()
        # A holding that has gone from the data is sold at its last price.
        self._cash += sum(row[0] for symbol, row in state.get("symbols", {}).items() if symbol not in panel.columns)
        self._stated_listings = np.array([security.listed for security in panel.securities], float)
        self._note_first_prices(panel)

    @property
    def state(self) -> dict[str, Any]:
        """The plain data from which another instance can go on."""
        rows = np.column_stack([self._values, self._traded_on, self._priced_on]).tolist()
        symbols = {symbol: row for symbol, row in zip(self._symbols, rows, strict=True) if not np.isnan(row[2])}
        return {"cash": self._cash, "day": self._day, "first_day": self._first_day, "symbols": symbols}

    @property
    def is_invested(self) -> bool:
        return bool(self._values.any())

    def advance(self, panel: Panel, rows: range) -> np.ndarray:
        """Return the portfolio's value, which opens at 1, at the close of each of `rows`.

        The panel must have the last bar that was given before, just ahead of them.
        """
        days = panel.clock["day"][rows.start : rows.stop]
        cuts = {rows.start, *(rows.start + 1 + np.flatnonzero(np.diff(days))).tolist(), rows.stop}
        levels = []
        for start, stop in pairwise(sorted(cuts)):
            if self._day is None:
                self._open(panel, start)
                levels.append([1.0])
                start += 1
            if start < stop:
                levels.append(self._advance_within_session(panel, start, stop))
        return np.concatenate(levels)

    def _open(self, panel: Panel, row: int) -> None:
        self._day = int(panel.clock["day"][row])
        self._note_first_prices(panel[row : row + 1])
        self._traded_on[_has_traded(panel.bars[row])] = self._day
        self._rebalance(panel.bars[row])

    def _advance_within_session(self, panel: Panel, start: int, stop: int) -> np.ndarray:
        before, bars, day = panel.bars[start - 1], panel.bars[start:stop], int(panel.clock["day"][start])
        if day != self._day:
            self._rebalance(before)
            self._pay_out_delisted(before, bars[0], day)
            self._day = day
        self._note_first_prices(panel[stop - 1 : stop])
        marks = panel.bars["mark"][start - 1 : stop]
        carried = (marks[:-1] - bars["dividend"]) / bars["split"]
        growth = np.divide(marks[1:], carried, out=np.ones(carried.shape), where=(carried > 0) & (marks[1:] > 0))
        values = np.vstack([self._values, growth]).cumprod(axis=0)[1:]
        traded_on = np.where(np.logical_or.accumulate(_has_traded(bars)), day, self._traded_on)
        self._values, self._traded_on = values[-1], traded_on[-1]
        return self._cash + (values * (1 - self._written_down(day - traded_on))).sum(axis=1)

    def _rebalance(self, bar: np.ndarray) -> None:
        """Spread the cash and the holdings that traded in this session equally over the members that qualify."""
        day = self._day or 0
        is_tradable = self._traded_on == day
        is_old = self._priced_on - (self._first_day or 0) < _FIRST_WEEK
        is_seasoned = np.where(
            np.isnan(self._stated_listings),
            is_old | (day - self._priced_on >= SEASONING_DAYS),
            day - self._stated_listings >= SEASONING_DAYS,
        )
        # A stock that comes back from a restructuring may stay locked at its limit while it triples.
        is_locked = self._venue.has_price_limits & bar["one_price"] & (self._values == 0)
        chosen = is_tradable & bar["member"] & (bar["is_st"] != 1) & is_seasoned & ~is_locked
        free = self._cash + float(self._values[is_tradable].sum())
        self._values = np.where(is_tradable, chosen * free / max(chosen.sum(), 1), self._values)
        self._cash = 0.0 if chosen.any() else free

    def _pay_out_delisted(self, before: np.ndarray, bar: np.ndarray, day: int) -> None:
        for column in np.flatnonzero((self._values > 0) & (self._rules["delisted"] <= day)):
            rules = self._rules[column]
            if rules["merge_ratio"] and rules["acquirer"] >= 0 and bar["mark"][rules["acquirer"]] > 0:
                kept = rules["merge_ratio"] * bar["mark"][rules["acquirer"]] / before["mark"][column]
            elif np.isnan(rules["delisting_return"]):
                kept = 1 - max(self._haircut, self._written_down(self._day - self._traded_on[column]))
            else:
                kept = 1 + rules["delisting_return"]
            self._cash += float(self._values[column] * kept)
            self._values[column] = 0.0

    def _written_down(self, idle_days: Any) -> Any:
        start, end = self._venue.write_down_days
        return ((idle_days - start) / (end - start)).clip(0, 1)

    def _note_first_prices(self, panel: Panel) -> None:
        if not len(panel):
            return
        days = panel.clock["day"]
        self._first_day = int(days[0]) if self._first_day is None else self._first_day
        new = np.flatnonzero(np.isnan(self._priced_on) & (panel.bars["mark"][-1] > 0))
        self._priced_on[new] = days[(panel.bars["mark"][:, new] > 0).argmax(axis=0)]


def _has_traded(bars: np.ndarray) -> np.ndarray:
    return (bars["close"] > 0) & ~(bars["volume"] <= 0) & ~bars["stale"]
