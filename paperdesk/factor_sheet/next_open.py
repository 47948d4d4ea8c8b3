"""The returns that an account could have had, from the open after a factor was known. They are before costs."""

import numpy as np
from numba import njit

from ..broker.broker import Broker
from ..broker.enums import Reason
from ..broker.instruments import rate_periods
from ..broker.order_checks import rejection_reason
from ..broker.terms import Terms
from ..market.bars import Records
from ..market.panel import Panel
from ..market.venues import VENUES


class NextOpenReturns:
    """Buys at the next open, and sells at the first open from `horizon` bars later on at which the broker would."""

    def __init__(self, panel: Panel, terms: Terms) -> None:
        self._panel = panel
        broker = Broker(panel, terms, recorded=False)
        rates, days = rate_periods(panel.market, terms, broker.currency), panel.clock["day"].astype(np.int64)
        periods = rates["since"][:, 0].searchsorted(days, "right") - 1
        self._can_buy, self._can_sell = _fillable(
            broker.panel.bars, days, periods, rates, broker.accounts, broker.positions[0]
        )
        self._final_values = self._values_if_never_sold(broker.positions[0], terms)

    def after(self, rows: np.ndarray, horizon: int) -> np.ndarray:
        """Return rows × symbols of returns. They are NaN where the purchase would not fill, and past the data's end."""
        bars, days = self._panel.bars, self._panel.clock["day"]
        returns = np.full((len(rows), bars.shape[1]), np.nan)
        entries = rows[rows + 1 < len(bars)] + 1
        exits = entries + horizon
        if not VENUES[self._panel.market].allows_same_day_sales:
            exits = np.maximum(exits, days.searchsorted(days[entries], "right"))
        entries, exits = entries[exits < len(bars)], exits[exits < len(bars)]
        if len(entries):
            paid = np.where(self._can_buy[entries], bars["open"][entries] * bars["factor"][entries], np.nan)
            returns[: len(entries)] = self._proceeds(exits[0], exits[-1] + 1)[exits - exits[0]] / paid - 1
        return returns.round(12)

    def _proceeds(self, start: int, stop: int) -> np.ndarray:
        """Return for each of these rows the adjusted price at which a sale would fill, then or later."""
        bars, columns = self._panel.bars, np.arange(len(self._final_values))
        later = self._final_values
        if stop < len(bars):
            first = stop + self._can_sell[stop:].argmax(axis=0)
            prices = bars["open"][first, columns] * bars["factor"][first, columns]
            later = np.where(self._can_sell[first, columns], prices, later)
        prices = np.vstack([bars["open"][start:stop] * bars["factor"][start:stop], later])
        places = np.where(self._can_sell[start:stop], np.arange(stop - start)[:, None], stop - start)
        return np.take_along_axis(prices, np.minimum.accumulate(places[::-1], axis=0)[::-1], axis=0)

    def _values_if_never_sold(self, positions: np.ndarray, terms: Terms) -> np.ndarray:
        """Return each symbol's last adjusted close, less what the broker takes off for a delisting or idleness."""
        bars, days = self._panel.bars, self._panel.clock["day"]
        last_open = days[-1 - (self._can_buy | self._can_sell)[::-1].argmax(axis=0)]
        idle_days = np.minimum(days[-1], positions["delisted"]) - last_open
        written_down = np.interp(idle_days, VENUES[self._panel.market].write_down_days, (0, 1))
        stated = positions["delisting_return"]
        if_delisted = np.where(np.isnan(stated), np.maximum(written_down, terms.haircut), -stated)
        loss = np.where(positions["delisted"] <= days[-1], if_delisted, written_down)
        return bars["mark"][-1] * bars["factor"][-1] * (1 - loss)


@njit(cache=True)
def _fillable(
    bars: np.ndarray, days: np.ndarray, periods: np.ndarray, rates: Records, accounts: Records, positions: Records
) -> np.ndarray:
    """Return 2 × rows × symbols: whether the broker would fill a purchase at each open, and whether a sale."""
    fillable = np.empty((2, *bars.shape), np.bool_)
    account = accounts[0]
    for row in range(len(bars)):
        account.day = days[row]
        for column, position in enumerate(positions):
            for side in range(2):
                position.wanted = 1 - 2 * side
                reason = rejection_reason(account, position, bars[row, column], rates[periods[row], position.board])
                fillable[side, row, column] = reason == Reason.NONE
    return fillable
