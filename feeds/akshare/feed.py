"""The A-share feed: bars with their factors and flags, and the day's lists."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from paperdesk.errors import InputError, suggest
from paperdesk.fetching.gate import Blocked
from paperdesk.fetching.remote import RemoteFeed, Unavailable
from paperdesk.files.dataset import Dataset
from paperdesk.files.symbols import canonical_symbol
from paperdesk.market.bars import seconds_of
from paperdesk.market.text import plain_text
from paperdesk.market.times import DAY, HOUR, MINUTE, moment
from paperdesk.market.venues import VENUES, Market

from ..frames import news_table, reachable
from ..service import Service
from .actions import Actions, report_rows
from .client import DailyAnswers, beijing_day, json_in_script, library
from .quotes import SINA_MOST_BARS, Quotes
from .series import NAMES, Series

_A_SHARE = re.compile(r"6[08]\d{4}\.SH|(00|30)\d{4}\.SZ|[489]\d{5}\.BJ")
_INDEX_CODES = {"SSE50": "000016", "STAR50": "000688", "CSI300": "000300", "CSI500": "000905",
                "CSI800": "000906", "CSI1000": "000852", "CSI2000": "932000"}  # fmt: skip


def _reach(interval: int) -> int:
    """Sina's most bars, in whole weeks of five four-hour sessions."""
    return SINA_MOST_BARS * interval // (5 * 4 * HOUR) * 7 * DAY


class AkshareFeed(RemoteFeed):
    markets = ("cn",)
    intervals = {count * MINUTE: _reach(count * MINUTE) for count in (1, 5, 15, 30, 60)} | {DAY: None}
    series_names = NAMES
    probe_symbols: ClassVar = {"cn": "600519.SH"}

    def __init__(self, params: Any = None, cache: Path | None = None) -> None:
        super().__init__(params, cache)
        self._quotes, self._actions = Quotes(self.params), Actions(self.params)
        self._series, self._answers = Series(self.params, self._quotes), DailyAnswers()
        # A gate each, so that one broken list neither stops the bars nor is asked again for every symbol.
        self._st_list = Service("Eastmoney's ST list", self.params)
        self._suspension_list = Service("Eastmoney's suspension list", self.params)
        self._search = Service("Eastmoney's news search", self.params)
        self._csindex = Service("China Securities Index", self.params)

    def bars(self, market: Market, symbol: str, interval: int, start: int, end: int) -> Dataset:
        if not _A_SHARE.fullmatch(symbol):
            raise InputError(
                f"{symbol!r} is not an A-share, and akshare's dividend list covers no fund, bond or index. "
                "Write a stock's code, such as 600519.SH."
            )
        start, end, notes = reachable("akshare", self.intervals, interval, start, end)
        suspended = partial(_is_listed, symbol, self.suspended)
        bars = self._quotes.bars(symbol, interval, start, end, lambda: suspended() == 1)
        labels = seconds_of(bars["time"])
        factors, actions = self._actions.of(symbol, labels, start, end)
        today = labels >= beijing_day()  # today's list says nothing of older bars
        is_st = np.where(today, _is_listed(symbol, self.special_treatment) if today.any() else np.nan, np.nan)
        return Dataset(bars.assign(adj_factor=factors, is_st=is_st), actions=actions, skipped=notes)

    def series(self, name: str, start: int, end: int) -> pd.DataFrame:
        return self._series.named(name, start, end)

    def news(self, market: Market, symbols: Sequence[str]) -> pd.DataFrame:
        items = (item for symbol in symbols for item in self._search.ask(partial(self._articles, symbol)))
        return news_table(items, VENUES["cn"].zone)

    def members(self, index: str) -> list[str]:
        code = _INDEX_CODES.get(index.strip().upper())
        if code is None:
            raise InputError(f"akshare has no index {index!r}. {suggest(index, _INDEX_CODES)}")
        members = self._list(self._csindex, code, lambda: library().index_stock_cons_csindex(code)["成分券代码"])
        return sorted(members)

    def special_treatment(self) -> frozenset[str]:
        """Today's ST stocks."""
        return self._list(self._st_list, "ST", lambda: library().stock_zh_a_st_em()["代码"])

    def suspended(self) -> frozenset[str]:
        """The stocks that are suspended for all or part of today."""
        return self._list(self._suspension_list, "suspended", self._suspensions)

    def _list(self, service: Service, name: str, codes: Callable[[], Any]) -> frozenset[str]:
        def read() -> frozenset[str]:
            return frozenset(canonical_symbol(code, "cn") for code in codes())

        return self._answers.get(name, partial(service.ask, read))

    def _suspensions(self) -> Any:
        today = moment(beijing_day())
        try:
            table = library().stock_tfp_em(f"{today:%Y%m%d}")
        except TypeError:  # akshare's way of saying that there are none
            if report_rows(self._suspension_list.replies[-1]):
                raise
            return []
        first, last, day = pd.to_datetime(table["停牌时间"]), pd.to_datetime(table["停牌截止时间"]), f"{today:%F}"
        return table.loc[(first <= day) & ~(last < day), "代码"]

    def _articles(self, symbol: str) -> list[tuple[str, Any, str, str]]:
        try:
            table = library().stock_news_em(symbol[:6])
        except KeyError:  # akshare's way of saying that there are none
            if json_in_script(self._search.replies[-1].text)["result"]["cmsArticleWebOld"]:
                raise
            return []
        articles = table[["发布时间", "新闻标题", "新闻内容"]].to_numpy()
        return [(symbol, at, plain_text(headline), plain_text(body)) for at, headline, body in articles]


def _is_listed(symbol: str, symbols: Callable[[], frozenset[str]]) -> float:
    """1, 0, or NaN when the list cannot be had: the bars are good without it."""
    with suppress(Unavailable, Blocked):
        return float(symbol in symbols())
    return np.nan
