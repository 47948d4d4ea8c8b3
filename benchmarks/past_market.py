"""The tests' loopback stand-ins, serving a dataset of A-shares as it was known at the time on the clock."""

import math
import time
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from paperdesk.market.bars import seconds_of
from paperdesk.market.times import DAY, HOUR
from tests.feeds.sites.china import bars_before
from tests.feeds.standins import StandIns

INDEX, INDEX_CODE = "CSI500", "000905"
_PRICES = ["open", "high", "low", "close", "pre_close"]
_CLOSE = 7 * HOUR  # in UTC
_BARS_OF_OTHERS = 80  # a stock outside the index shows only in whole-market replies, which are recent


class Bar(NamedTuple):
    time: int
    open: float
    high: float
    low: float
    close: float
    volume: float
    amount: float


class PastMarket(StandIns):
    """Call `open_day` whenever the date changes."""

    def __init__(self, folder: Path, first: pd.Timestamp, last: pd.Timestamp) -> None:
        super().__init__()
        members = pd.read_parquet(folder / "members.parquet", filters=[("index", "==", INDEX)])
        self._securities = pd.read_parquet(folder / "securities.parquet")
        # The dataset has some stocks in the index before they were listed.
        members = members.merge(self._securities[["symbol", "listed"]], how="left")
        members["joined"] = members[["joined", "listed"]].max(axis=1)
        for day in sorted({*members["joined"].dropna(), *members["left"].dropna()}):
            inside = ~(members["joined"] > day) & ~(members["left"] <= day)
            self.past_members.setdefault(INDEX_CODE, {})[int(day.timestamp())] = list(members.loc[inside, "symbol"])
        span = [("date", ">=", first.date()), ("date", "<=", last.date())]
        inside = [("symbol", "in", list(members["symbol"]))]
        others = [("symbol", "not in", list(members["symbol"]))]
        self._take(pd.read_parquet(folder / "bars.parquet", filters=[*span, *inside]))
        recent = [("date", ">=", (last - pd.offsets.BDay(_BARS_OF_OTHERS)).date())]
        self._take(pd.read_parquet(folder / "bars.parquet", filters=[*span, *recent, *others]))
        closes = pd.read_parquet(folder / "series.parquet", filters=[("series", "==", INDEX)])
        self.bars[f"{INDEX_CODE}.SH", DAY] = [
            Bar(day, close, close, close, close, 100, 100 * close)
            for day, close in zip(seconds_of(closes["date"]).tolist(), closes["value"], strict=True)
        ]

    def open_day(self, day: int) -> None:
        """Show the listings, the suspensions and the members that are known on this day."""
        known = {symbol for (symbol, _), bars in self.bars.items() if bars[0].time <= day}
        self.listings = {
            symbol: (int(listed.timestamp()), int(ended.timestamp()) if ended <= pd.Timestamp(day, unit="s") else None)
            for symbol, listed, ended in self._securities[["symbol", "listed", "delisted"]].itertuples(index=False)
            if symbol in known
        }
        self._known = sorted(known)
        self.suspended = {symbol for symbol in known if bars_before(self.bars[symbol, DAY], day + 1)[-1].time < day}
        lists = self.past_members[INDEX_CODE]
        self.members[INDEX_CODE] = lists[max(since for since in lists if since <= day)]

    def symbols(self) -> list[str]:
        return self._known

    def bars_of(self, symbol: str, interval: int) -> list[Any]:
        bars = self.bars.get((symbol, interval), [])
        # A stock that was listed today has only the bar that is running.
        return bars_before(bars, time.time() - _CLOSE) or (bars[:1] if symbol in self.listings else [])

    def _take(self, table: pd.DataFrame) -> None:
        table = table.astype(dict.fromkeys(_PRICES, float)).assign(time=seconds_of(pd.to_datetime(table["date"])))
        self.st |= set(table.loc[table["is_st"], ["symbol", "time"]].itertuples(index=False, name=None))
        for symbol, rows in table.groupby("symbol"):
            self.bars[symbol, DAY] = list(map(Bar, *(rows[name].tolist() for name in Bar._fields)))
        table["before"] = table.groupby("symbol")["close"].shift()
        steps = table.loc[(table["before"] - table["pre_close"]).abs() > 0.001]
        for step in steps[["symbol", "time", "before", "pre_close"]].itertuples(index=False):
            self._add_action(*step)

    def _add_action(self, symbol: str, day: int, close: float, reference: float) -> None:
        """List the bonus shares, in tenths, and the dividend that explain a reference price. The data has neither."""
        self.references.setdefault(symbol, {})[day] = reference
        factors = self.factors.setdefault(symbol, {})
        factors[day] = next(reversed(factors.values()), 1) * close / reference
        split = math.floor(10 * close / reference + 0.05) / 10
        if split > 1:
            self.splits.setdefault(symbol, {})[day] = split
        if split >= 1 and (dividend := round(close - reference * split, 2)) > 0:
            self.dividends.setdefault(symbol, {})[day] = dividend
