"""The akshare feed's class, and the checks with which `doctor` tests what it assumes of its sources."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from paperdesk.errors import InputError, suggest
from paperdesk.fetching.remote import Blocked, RemoteFeed, Unavailable
from paperdesk.files.dataset import Dataset
from paperdesk.market.bars import seconds_of
from paperdesk.market.news import plain_text
from paperdesk.market.times import DAY, HOUR, MINUTE, label_text, utc_datetime
from paperdesk.market.venues import VENUES, Market

from ..cn_common.caching import FEW_SYMBOLS, cached_daily
from ..cn_common.conventions import A_SHARE, WHOLE_MARKET, beijing_day, final_session, opened_session, require
from ..cn_common.dividends import DividendList, report_rows
from ..frames import OHLCV, clip_to_available, news_table
from ..http_client import HttpClient
from .bars import SINA_MAX_BARS, Actions, Quotes
from .client import call_akshare, json_in_script, symbols_of
from .market import QUOTE_SOURCES, RecentBars, WholeMarket, has_closing_quotes
from .series import NAMES, Series

_INDEX_CODES = {"SSE50": "000016", "STAR50": "000688", "CSI300": "000300", "CSI500": "000905",
                "CSI800": "000906", "CSI1000": "000852", "CSI2000": "932000"}  # fmt: skip
_PROBE = "600519.SH"  # a stock that trades every day, and is not ST
_WHOLE_MARKET_REQUESTS = 40  # the pages of the stock list, the quotes and the ST list, and the dividends


def _reach(interval: int) -> int:
    """Return how many seconds back Sina's intraday bars reach, in whole weeks of five four-hour sessions."""
    return SINA_MAX_BARS * interval // (5 * 4 * HOUR) * 7 * DAY


class AkshareFeed(RemoteFeed):
    """Fetches the daily and intraday bars of listed A-shares, with today's index members and ST flags."""

    markets = ("cn",)
    intervals = {count * MINUTE: _reach(count * MINUTE) for count in (1, 5, 15, 30, 60)} | {DAY: None}
    series_names = NAMES
    probe_symbols: ClassVar = {"cn": _PROBE}

    def __init__(self, params: Any = None, cache: Path | None = None) -> None:
        super().__init__(params, cache)
        dividends = DividendList(self.params)
        self._quotes = Quotes(self.params)
        self._actions = Actions(self.params, dividends)
        self._series = Series(self.params, self._quotes)
        self._market = WholeMarket(self.params, cache)
        self._recent = RecentBars(self._market, dividends, cache)
        # A gate each, so that one broken list neither stops the bars nor is asked again for every symbol.
        self._suspension_list = HttpClient("Eastmoney's suspension list", self.params)
        self._search = HttpClient("Eastmoney's news search", self.params)
        self._csindex = HttpClient("China Securities Index", self.params)

    def bars(self, market: Market, symbol: str, interval: int, start: int, end: int) -> Dataset:
        if not A_SHARE.fullmatch(symbol):
            raise InputError(
                f"{symbol!r} is not an A-share, and akshare's dividend list covers no fund, bond or index. "
                "Write a stock's code, such as 600519.SH, or use baostock for a fund."
            )
        start, end, notes = clip_to_available("akshare", self.intervals, interval, start, end)
        dataset = None
        if interval == DAY:
            try:
                dataset = self._recent.from_closing_quotes(symbol, start, end)
            except (Unavailable, Blocked):
                notes += ("The whole market's quotes cannot be had, so each stock is asked for by itself.",)
        if dataset is None:
            dataset = self._fetch_one_symbol(symbol, interval, start, end)
        today = seconds_of(dataset.bars["time"]) >= opened_session()  # today's list says nothing of older bars
        is_st, st_notes = self._market.st_flag(symbol) if today.any() else (np.nan, ())
        bars = dataset.bars.assign(is_st=np.where(today, is_st, np.nan))
        return replace(dataset, bars=bars, skipped=notes + st_notes)

    def series(self, name: str, start: int, end: int) -> pd.DataFrame:
        return self._series.fetch(name, start, end)

    def news(self, market: Market, symbols: Sequence[str]) -> pd.DataFrame:
        items = (item for symbol in symbols for item in self._search.call(partial(self._articles, symbol)))
        return news_table(items, VENUES["cn"].zone)

    def members(self, index: str) -> list[str]:
        if (name := index.strip().upper()) == WHOLE_MARKET:
            return sorted(filter(A_SHARE.fullmatch, self._market.names()))
        if (code := _INDEX_CODES.get(name)) is None:
            raise InputError(f"akshare has no index {index!r}. {suggest(index, [*_INDEX_CODES, WHOLE_MARKET])}")
        return sorted(self._index_members(code))

    def requests_a_day(self, symbols: int, bars: int) -> int:
        if bars == 1 and symbols > FEW_SYMBOLS:
            return _WHOLE_MARKET_REQUESTS
        return symbols * (bars + 2)  # with each symbol's factors and dividends

    def assumptions(self) -> Mapping[str, Callable[[], str]]:
        quotes = {source: partial(self._check_closing_quote, source) for source in QUOTE_SOURCES}
        return {"stock list": self._check_stock_list, "ST list": self._check_st_list, **quotes}

    def _fetch_one_symbol(self, symbol: str, interval: int, start: int, end: int) -> Dataset:
        bars = self._quotes.bars(symbol, interval, start, end, partial(self._is_suspended, symbol))
        factors, actions = self._actions.factors_and_actions(symbol, seconds_of(bars["time"]), start, end)
        dataset = Dataset(bars.assign(adj_factor=factors), actions=actions)
        if interval == DAY:
            self._recent.remember(symbol, dataset, start, end)
        return dataset

    def _is_suspended(self, symbol: str) -> bool:
        with suppress(Unavailable, Blocked):  # without the list, the next source is asked
            return symbol in self._suspended_stocks()
        return False

    @cached_daily
    def _index_members(self, code: str) -> frozenset[str]:
        return self._csindex.call(lambda: symbols_of(call_akshare("index_stock_cons_csindex", code)["成分券代码"]))

    @cached_daily
    def _suspended_stocks(self) -> frozenset[str]:
        return self._suspension_list.call(lambda: symbols_of(self._suspended_codes()))

    def _suspended_codes(self) -> Any:
        today = utc_datetime(beijing_day())
        try:
            table = call_akshare("stock_tfp_em", f"{today:%Y%m%d}")
        except TypeError:  # akshare's way of saying that there are none
            if report_rows(self._suspension_list.replies[-1]):
                raise
            return []
        first, last = pd.to_datetime(table["停牌时间"]), pd.to_datetime(table["停牌截止时间"])
        day = f"{today:%F}"
        return table.loc[(first <= day) & ~(last < day), "代码"]

    def _articles(self, symbol: str) -> list[tuple[str, Any, str, str]]:
        try:
            table = call_akshare("stock_news_em", symbol[:6])
        except KeyError:  # akshare's way of saying that there are none
            if json_in_script(self._search.replies[-1].text)["result"]["cmsArticleWebOld"]:
                raise
            return []
        articles = table[["发布时间", "新闻标题", "新闻内容"]].to_numpy()
        return [(symbol, at, plain_text(headline), plain_text(body)) for at, headline, body in articles]

    def _check_stock_list(self) -> str:
        names = self._market.names()
        require(_PROBE in names, f"Tencent's stock list lacks {_PROBE}.")
        return f"{len(names):,} stocks"

    def _check_st_list(self) -> str:
        symbols = self._market.st_stocks()
        require(symbols and _PROBE not in symbols, f"The ST list is empty, or has {_PROBE}.")
        return f"{len(symbols):,} stocks"

    def _check_closing_quote(self, source: str) -> str:
        if not has_closing_quotes():
            return "not checked while the market is open"
        session = final_session()
        quote = self._market.quotes_from(source, [_PROBE], session).get(_PROBE)
        bars = self._quotes.bars(_PROBE, DAY, session, session, lambda: False)
        quoted = [getattr(quote, name) for name in OHLCV] if quote else []
        same = quoted and len(bars) and np.allclose(quoted, bars[OHLCV], rtol=1e-3, atol=0)
        require(same, f"Its quote of {_PROBE} is not the daily bar of {label_text(session, DAY)}.")
        return f"its quote of {_PROBE} is the daily bar of {label_text(session, DAY)}"
