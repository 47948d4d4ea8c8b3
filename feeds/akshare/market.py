"""Data on all A-shares in a few dozen requests (names, closing quotes, ST stocks), and the daily top-up from them."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from paperdesk.fetching.remote import Blocked, Unavailable
from paperdesk.files.dataset import Dataset
from paperdesk.files.infer.units import LOT
from paperdesk.market.bars import seconds_of
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.times import DAY, label_text, utc_datetime

from ..cn_common.caching import Bar, DiskCache, SymbolCounter, Window, WindowCache, cached_daily
from ..cn_common.conventions import (
    beijing_day,
    explains_reference,
    final_session,
    opened_session,
    round_to_lots,
    vwap_in_range,
)
from ..cn_common.dividends import DividendList
from ..frames import OHLCV
from ..http_client import HttpClient
from .client import call_akshare, prefixed, symbols_of

_LINE = re.compile(r'_((?:sh|sz|bj)\d{6})="([^"]*)"')
_QUOTE_FIELDS = [*OHLCV, "amount", "pre_close"]
_CLOSE = "150000"


class _QuoteFormat(NamedTuple):
    url: str
    page_size: int
    separator: str
    timestamp: slice  # the fields with the quote's date and time
    positions: tuple[int, ...]  # in a line, of each of _QUOTE_FIELDS
    referer: str


_SINA = _QuoteFormat(
    "https://hq.sinajs.cn/list=", 800, ",", slice(30, 32), (1, 4, 5, 3, 8, 9, 2), "https://finance.sina.com.cn/"
)
_TENCENT = _QuoteFormat(
    "https://qt.gtimg.cn/q=", 200, "~", slice(30, 31), (5, 33, 34, 3, 6, 35, 4), "https://gu.qq.com/"
)
QUOTE_SOURCES = {"Sina's quote list": _SINA, "Tencent's quote list": _TENCENT}


class WholeMarket:
    """Fetches every listed stock's name and closing quote, and the list of stocks under special treatment (ST).

    It reads the quotes directly, since akshare's whole-market tables lack either the date or the open, high and low.
    """

    def __init__(self, params: Any, cache: Path | None) -> None:
        self._stock_list = HttpClient("Tencent's stock list", params)
        self._st_list = HttpClient("Eastmoney's ST list", params)
        self._quote_lists = {source: HttpClient(source, params) for source in QUOTE_SOURCES}
        self._disk = DiskCache(cache, "akshare")

    @cached_daily
    def names(self) -> dict[str, str]:
        """Return today's name of every listed stock."""

        def read() -> dict[str, str]:
            table = call_akshare("stock_zh_a_spot_tx")
            return {canonical_symbol(code, "cn"): name for code, name in zip(table["code"], table["name"], strict=True)}

        return self._stock_list.call(read)

    @cached_daily
    def quotes(self, session: int) -> dict[str, Bar]:
        """Return each stock's closing quote as a Bar, from the first source that has those of `session`."""
        symbols = self._symbols()
        failures = []
        for source in QUOTE_SOURCES:
            try:
                return self.quotes_from(source, symbols, session)
            except (Unavailable, Blocked) as error:
                failures.append(str(error))
        raise Unavailable(" ".join(failures))

    def quotes_from(self, source: str, symbols: list[str], session: int) -> dict[str, Bar]:
        import requests

        site = QUOTE_SOURCES[source]

        def read_pages() -> dict[str, Bar]:
            quotes = {}
            for first in range(0, len(symbols), site.page_size):
                codes = ",".join(map(prefixed, symbols[first : first + site.page_size]))
                reply = requests.get(site.url + codes, headers={"Referer": site.referer})
                quotes |= _parse_quotes(source, session, reply)
            return quotes

        # As one call, or good pages would keep the circuit breaker closed while a later one fails for every stock.
        return self._quote_lists[source].call(read_pages)

    def st_flag(self, symbol: str) -> tuple[float, tuple[str, ...]]:
        """Return 1 if a stock is under special treatment, 0 if not or NaN if unknown, and notes if a list failed."""
        with suppress(Unavailable, Blocked):
            return float(symbol in self.st_stocks()), ()
        failed = "Neither Eastmoney nor Tencent gave today's ST list"
        if (saved := self._disk.get("st")) is None:
            return float("nan"), (f"{failed}, so today's bars have no ST flag, and agents take them for not ST.",)
        day, symbols = saved
        return float(symbol in symbols), (f"{failed}, so that of {label_text(day, DAY)} is used.",)

    @cached_daily
    def st_stocks(self) -> frozenset[str]:
        """Return today's ST stocks from Eastmoney, or else the stocks that have ST in their name at Tencent."""
        try:
            symbols = self._st_list.call(lambda: symbols_of(call_akshare("stock_zh_a_st_em")["代码"]))
        except (Unavailable, Blocked):
            symbols = frozenset(symbol for symbol, name in self.names().items() if "ST" in name)
        if not symbols:  # there are always dozens
            raise Unavailable("The list of ST stocks is empty.")
        self._disk.put("st", (beijing_day(), sorted(symbols)))
        return symbols

    def _symbols(self) -> list[str]:
        """Return the symbols of the stocks listed today, or the last saved list if today's cannot be fetched."""
        try:
            symbols = sorted(self.names())
            self._disk.put("stocks", symbols)
        except (Unavailable, Blocked):
            if (symbols := self._disk.get("stocks")) is None:
                raise
        return symbols


class RecentBars:
    """Serves a stock's recent daily bars: the newest from its closing quote, and those before from its cache."""

    def __init__(self, market: WholeMarket, dividends: DividendList, cache: Path | None) -> None:
        self._market, self._dividends = market, dividends
        self._windows = WindowCache(cache)
        self._requested = SymbolCounter()

    def remember(self, symbol: str, dataset: Dataset, start: int, end: int) -> None:
        """Cache the final daily bars of a dataset fetched for `start` to `end`, if that reaches the last close."""
        if end < (session := final_session()):
            return
        labels = seconds_of(dataset.bars["time"])
        # A source that lacks the newest bar alone may only be late.
        is_late = labels[labels <= session].max(initial=0) == final_session(1)
        self._windows.remember(symbol, dataset, start, final_session(1) if is_late else session)

    def from_closing_quotes(self, symbol: str, start: int, end: int) -> Dataset | None:
        """Return cached daily bars plus the newest closing quote, or None if the symbol must be fetched alone.

        Raise Unavailable or Blocked if the whole market's quotes cannot be fetched.
        """
        session = final_session()
        if end < session or not has_closing_quotes():
            return None
        window = self._windows.get(symbol)
        if window is None or window.start > start or window.until < final_session(1):
            return None
        if not self._requested.is_many(symbol):
            return None
        if not (window.bars and window.bars[-1].time == session):
            window = self._with_quote(symbol, window, session, self._market.quotes(session).get(symbol))
            if window is None:
                return None
            self._windows.put(symbol, window)
        return window.dataset(symbol, start, end)

    def _with_quote(self, symbol: str, window: Window, session: int, quote: Bar | None) -> Window | None:
        """Return the cached bars extended to `session` by its quote, or None if a bar or action may be missing."""
        last = window.bars[-1] if window.bars else None
        if quote is None and last and last.time == final_session(1):
            return None  # it traded a session ago, so the list may only have missed it
        if quote is None or not (quote.volume > 0 and quote.open > 0):
            return window._replace(until=session)
        if last is None or last.time != final_session(1):
            return None  # an action may have come during the suspension
        close = last.close
        listed = []
        with suppress(Unavailable, Blocked):  # the reference price still shows whether there was an action
            listed = self._dividends.for_day(session).get(symbol, [])
        if not (explains_reference(listed, close, quote.pre_close) if listed else np.isclose(close, quote.pre_close)):
            return None
        bar = quote._replace(adj_factor=last.adj_factor * (close / quote.pre_close))
        actions = [action for action in window.actions if action.date < session] + listed
        return Window(window.start, session, [*window.bars, bar], actions)


def has_closing_quotes() -> bool:
    """Return whether live quotes show final closes, as they do from just after a close to the next auction."""
    return opened_session() == final_session()


def _parse_quotes(source: str, session: int, reply: Any) -> dict[str, Bar]:
    site = QUOTE_SOURCES[source]
    closed, next_day = f"{utc_datetime(session):%Y%m%d}{_CLOSE}", f"{utc_datetime(session + DAY):%Y%m%d}"
    rows = {}
    for code, line in _LINE.findall(reply.content.decode("gbk", "replace")):
        fields = line.split(site.separator)
        if closed <= re.sub(r"\D", "", "".join(fields[site.timestamp])) < next_day:
            # Tencent's exact amount ends a field of the form price/volume/amount.
            rows[canonical_symbol(code, "cn")] = [float(fields[n].rpartition("/")[2] or 0) for n in site.positions]
    if not rows:
        raise Unavailable(f"{source} has no closing quotes of {utc_datetime(session):%Y-%m-%d}.")
    table = pd.DataFrame.from_dict(rows, "index", columns=_QUOTE_FIELDS)
    # Tencent counts shares on the STAR Market and lots elsewhere, so each row's unit is found by itself.
    in_lots = table["amount"] > 10 * table["volume"] * table["high"]
    table = round_to_lots(table.assign(volume=table["volume"].mask(in_lots, table["volume"] * LOT)))
    traded = table.loc[table["volume"] > 0]
    if 2 * vwap_in_range(traded).sum() < len(traded):
        raise Unavailable(f"{source} sent volumes that fit its amounts neither as shares nor as lots.")
    return {symbol: Bar(session, *values) for symbol, *values in table.itertuples()}
