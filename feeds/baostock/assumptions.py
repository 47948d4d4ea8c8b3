"""The checks with which `doctor` tests what the feed assumes of baostock's replies."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from paperdesk.errors import InputError
from paperdesk.fetching.remote import Unavailable
from paperdesk.market.times import DAY

from ..ashares.conventions import amounts_fit, auction_day, explains_reference, final_session, require
from .bars import Actions, Quotes
from .client import date_of, label_of
from .listings import Indexes, Listings

STOCK, FUND = "600519.SH", "510300.SH"  # the stock pays a dividend every year
_PAST_DAY = label_of("2015-07-01")
_DIVIDEND_WITHIN = 400 * DAY


class Assumptions:
    """Checks baostock's units, whole-market replies, dividends, delistings, past members and funds."""

    def __init__(self, listings: Listings, quotes: Quotes, actions: Actions, indexes: Indexes) -> None:
        self._listings, self._quotes, self._actions, self._indexes = listings, quotes, actions, indexes

    def checks(self) -> dict[str, Callable[[], str]]:
        return {
            "units": self._units,
            "whole market": self._whole_market,
            "dividends": self._dividends,
            "a day's dividends": self._days_dividends,
            "delisted stocks": self._delisted,
            "dated members": self._members,
            "funds": self._funds,
        }

    def _units(self) -> str:
        rows = self._traded(STOCK, final_session(10), final_session())
        fits = amounts_fit(rows).to_numpy().all()
        require(fits, f"Amount ÷ volume of {STOCK} lies outside its prices, so the units are not yuan and shares.")
        require(rows["is_st"].isin([0, 1]).to_numpy().all(), f"The ST flag of {STOCK} is neither 0 nor 1.")
        return "prices are as traded, volume is in shares, and bars have an ST flag"

    def _whole_market(self) -> str:
        session = final_session(1)  # the newest may not be out yet
        from_history = self._traded(STOCK, session, session)
        from_market = self._quotes.from_whole_market(STOCK, self._listings.lookup(STOCK), [session])
        same = (
            from_market is not None
            and from_market.shape == from_history.shape
            and np.allclose(from_market, from_history, rtol=1e-6, atol=0)
        )
        require(same, f"The whole-market reply for {date_of(session)} lacks the bar of {STOCK}, or has another.")
        return f"its bar of {STOCK} for {date_of(session)} equals the stock's own"

    def _dividends(self) -> str:
        rows = self._traded(STOCK, final_session() - _DIVIDEND_WITHIN, final_session())
        days = rows["time"].to_numpy(int)
        listed = self._actions.between(STOCK, days.item(0), days.item(-1))
        require(bool(listed), f"No dividend of {STOCK} is listed for the last year.")
        row = days.searchsorted(listed[-1].date)
        close, reference = rows["close"].iloc[row - 1], rows["pre_close"].iloc[row]
        require(
            reference < close and explains_reference(listed[-1:], close, reference),
            f"The dividend of {STOCK} on {date_of(listed[-1].date)} does not fit that day's reference price.",
        )
        return f"that of {STOCK} on {date_of(listed[-1].date)} fits the reference price"

    def _days_dividends(self) -> str:
        listed = self._actions.between(STOCK, final_session() - _DIVIDEND_WITHIN, final_session())[-1:]
        if not listed or self._actions.eastmoney.for_day(listed[0].date).get(STOCK) != listed:
            raise Unavailable(f"Eastmoney does not list the dividend of {STOCK}, so each ex-date may cost a request.")
        return f"Eastmoney's list for {date_of(listed[0].date)} has the same dividend of {STOCK}"

    def _delisted(self) -> str:
        ends = {symbol: stock.delisted for symbol, stock in self._listings.stocks().items() if stock.delisted}
        require(bool(ends), "No stock has a delisting date, so the history has survivors only.")
        symbol = max(ends, key=lambda name: ends[name])
        self._traded(symbol, ends[symbol] - 2 * _DIVIDEND_WITHIN, ends[symbol])
        return f"{len(ends):,} have a delisting date, and the latest, {symbol}, has its bars"

    def _members(self) -> str:
        then, now = (self._indexes.members_on("CSI500", day) for day in (_PAST_DAY, auction_day()))
        require(bool(then and now), f"CSI500 has no members for {date_of(_PAST_DAY)}, or none for today.")
        require(then != now, f"CSI500 has today's members for {date_of(_PAST_DAY)} too, which is hindsight.")
        return f"{len(then - now):,} of the {len(then):,} members of CSI500 on {date_of(_PAST_DAY)} have left"

    def _funds(self) -> str:
        try:
            self._listings.lookup(FUND)
            first = self._traded(FUND, _PAST_DAY, final_session())["time"].iloc[0]
        except InputError:  # stocks can still be traded
            raise Unavailable(f"It has no listing or no bars of {FUND}, so it cannot serve funds.") from None
        return f"asked from {date_of(_PAST_DAY)}, {FUND} has bars from {date_of(first)}"

    def _traded(self, symbol: str, start: int, end: int) -> pd.DataFrame:
        rows = self._quotes.from_history(symbol, start, end)
        traded = rows.loc[rows["volume"] > 0]
        require(len(traded) > 0, f"{symbol} has no bars from {date_of(start)} to {date_of(end)}.")
        return traded
