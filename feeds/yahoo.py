"""The `yahoo` feed: US bars, actions, news and series from Yahoo Finance, with its split adjustment undone."""

import logging
import re
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from paperdesk.errors import InputError, suggest
from paperdesk.fetching.remote import Blocked, RemoteFeed, Throttled, Unavailable
from paperdesk.files.dataset import Dataset
from paperdesk.market.bars import seconds_of
from paperdesk.market.calendar import calendar_of
from paperdesk.market.news import plain_text
from paperdesk.market.times import DAY, HOUR, MINUTE, interval_name
from paperdesk.market.venues import Market

from . import frames
from .http_client import HttpClient, T
from .patching import patched

# For each series, its ticker, and how long after the stock market's close its value is final.
_SERIES = {"SP500": ("^GSPC", 0), "VIX": ("^VIX", 15 * MINUTE), "US_FED_FUNDS": ("^IRX", 0)}
_COLUMNS = {name.title(): name for name in frames.OHLCV} | {"Dividends": "dividend", "Stock Splits": "split"}
_LEAD = 10 * DAY  # enough to hold the close before a split
_ACTIONS_KEPT = 15 * MINUTE
_HANDSHAKE = re.compile(r"//fc\.yahoo\.com|getcrumb|consent", re.IGNORECASE)
_HANDSHAKE_SECONDS = 2
_CRUMB = re.compile(r"[^\s<>{}]+")
_CLOSED_TO_CHINA = re.compile(r"accessible\s+from\s+mainland\s+China|无法从中国大陆", re.IGNORECASE)

# A smaller split cannot be told from a night's ordinary move, so it is taken to have been applied.
_VISIBLE_SPLIT = np.log(1.2)


class _YahooClient(HttpClient):
    """The HTTP client for yfinance. Its handshake for a cookie and a crumb is optional, and so gets little time."""

    def check_reply(self, url: str, reply: Any) -> None:
        if "getcrumb" in url and not (reply.status_code == 200 and _CRUMB.fullmatch(reply.text.strip())):
            from yfinance.exceptions import YFRateLimitError

            raise YFRateLimitError  # yfinance then does without a crumb; else it would keep the error's text as one
        if _HANDSHAKE.search(url):
            return
        # A headline may have the same words, but comes as JSON.
        if not reply.text.lstrip().startswith("{") and _CLOSED_TO_CHINA.search(reply.text):
            raise Blocked(
                "Yahoo does not serve mainland China. Give the feed a `proxy` elsewhere, or use another feed."
            )
        try:
            super().check_reply(url, reply)
        except Throttled:
            _forget_crumb()
            raise

    def call(self, function: Callable[[], T]) -> T:
        import yfinance
        from yfinance.data import YfData

        with (
            # On the class, since `config.debug` is a new object at each use, whose patch two threads could not share.
            patched(type(yfinance.config.debug), "hide_exceptions", lambda _: False),
            patched(logging.getLogger("yfinance"), "disabled", lambda _: True),  # it prints URLs and guesses at causes
            # Its cache would replay a failure, or prices from before a split.
            patched(YfData, "cache_get", lambda _: YfData.get),
        ):
            return super().call(function)

    def send(self, url: str, request: Callable[[float], Any]) -> Any:
        max_timeout = _HANDSHAKE_SECONDS if _HANDSHAKE.search(url) else self.timeout
        return super().send(url, lambda timeout: request(min(timeout, max_timeout)))


def _forget_crumb() -> None:
    """Make the next request begin with a new handshake, as yfinance would if it saw the refusal."""
    from yfinance.data import YfData

    shared: Any = YfData()
    shared._crumb = shared._cookie = None


class YahooFeed(RemoteFeed):
    """Fetches US data through yfinance, and restores the prices as traded, which Yahoo divides by later splits."""

    markets = ("us",)
    # A day less than Yahoo's limits, which it measures to the second.
    intervals = (
        {MINUTE: 29 * DAY} | {count * MINUTE: 59 * DAY for count in (2, 5, 15, 30)} | {HOUR: 729 * DAY, DAY: None}
    )
    series_names = tuple(_SERIES)
    probe_symbols: ClassVar = {"us": "SPY"}

    def __init__(self, params: Any = None, cache: Path | None = None) -> None:
        super().__init__(params, cache)
        self._http = _YahooClient("Yahoo", self.params)
        self._news = _YahooClient("Yahoo's news", self.params)  # its own gate, so that throttled news stops no bars
        self._recent_days: dict[str, tuple[int, pd.DataFrame]] = {}

    def bars(self, market: Market, symbol: str, interval: int, start: int, end: int) -> Dataset:
        start, end, notes = frames.clip_to_available("Yahoo", self.intervals, interval, start, end)
        if interval == DAY:
            rows = days = self._days(symbol, start)
        else:
            days = self._days_for_intraday(symbol, start)
            rows = _unadjust_intraday(self._intraday(symbol, interval, start, end), days)
        return Dataset(
            frames.bar_table(rows.filter(["time", *frames.OHLCV]), market, symbol, interval, start, end),
            actions=frames.action_table(days.rename(columns={"time": "date"}), symbol, start, end),
            skipped=notes,
        )

    def series(self, name: str, start: int, end: int) -> pd.DataFrame:
        if name not in _SERIES:
            raise InputError(f"Yahoo has no series {name!r}. {suggest(name, _SERIES)}")
        ticker, delay = _SERIES[name]
        start -= _LEAD
        rows = self._history(ticker, DAY, start, int(time.time()) + MINUTE)
        days = frames.bar_table(rows, "us", ticker, DAY, start, end)
        dates = seconds_of(days["time"])
        known_at = calendar_of("us").closes(dates, DAY) + delay
        return frames.series_table(name, dates, days["close"].round(3), known_at, end)

    def news(self, market: Market, symbols: Sequence[str]) -> pd.DataFrame:
        return frames.news_table(
            (symbol, story["pubDate"], plain_text(story["title"]), plain_text(story["summary"]))
            for symbol in symbols
            for story in self._news.call(partial(self._stories, symbol))
        )

    @cached_property
    def _library(self) -> Any:
        import yfinance

        if self.cache:
            yfinance.set_tz_cache_location(str(self.cache))
        return yfinance

    def _ticker(self, symbol: str) -> Any:
        """Return a new yfinance Ticker, since an old one caches replies. Yahoo writes BRK.B as BRK-B."""
        return self._library.Ticker(re.sub(r"\.([ABC])$", r"-\1", symbol))

    def _days(self, symbol: str, start: int) -> pd.DataFrame:
        """Return daily rows as traded, from 10 days before `start` to today, so as to see every later split."""
        return _unadjust_daily(symbol, self._history(symbol, DAY, start - _LEAD, int(time.time()) + MINUTE))

    def _days_for_intraday(self, symbol: str, start: int) -> pd.DataFrame:
        """Return the daily rows that undo splits in intraday bars. They are cached while only today is polled."""
        now = int(time.time())
        period, days = self._recent_days.get(symbol, (None, None))
        if days is None or period != now // _ACTIONS_KEPT or start // DAY < now // DAY:
            days = self._days(symbol, start)
            self._recent_days[symbol] = now // _ACTIONS_KEPT, days
        return days

    def _intraday(self, symbol: str, interval: int, start: int, end: int) -> pd.DataFrame:
        labels = frames.labels_between("us", interval, start, end)
        page_span = 7 * DAY if interval == MINUTE else 730 * DAY
        pages = []
        while len(labels):
            page, labels = np.split(labels, [labels.searchsorted(labels[0] + page_span)])
            pages.append(self._history(symbol, interval, int(page[0]), int(page[-1]) + interval))
        return pd.concat(pages, ignore_index=True) if pages else frames.no_bars()

    def _history(self, symbol: str, interval: int, start: int, before: int) -> pd.DataFrame:
        return self._http.call(lambda: self._chart(symbol, interval, start, before))

    def _chart(self, symbol: str, interval: int, start: int, before: int) -> pd.DataFrame:
        span = {"interval": interval_name(interval), "start": start, "end": before}
        try:
            rows = self._ticker(symbol).history(**span, auto_adjust=False)
        except self._library.exceptions.YFTickerMissingError:
            rows = None  # for a weekend, an unknown symbol and a fault alike, which only the reply tells apart
        reply = [reply for reply in self._http.replies if "/chart/" in reply.url][-1]
        _check_chart(symbol, interval, reply.status_code, reply.json()["chart"])
        if rows is None or rows.empty:
            return frames.no_bars("dividend", "split")
        times = rows.index.tz_localize(None) if interval == DAY else rows.index.tz_convert(None)
        rows = rows.rename(columns=_COLUMNS).filter(_COLUMNS.values()).astype(float)
        return rows.assign(time=times).sort_index().reset_index(drop=True)

    def _stories(self, symbol: str) -> list[dict[str, Any]]:
        stories = [story["content"] for story in self._ticker(symbol).get_news(count=20)]
        if not self._news.replies[-1].json().get("data"):  # yfinance would call it no news
            raise Unavailable("Yahoo answered a request for news with an error.")
        return stories


def _check_chart(symbol: str, interval: int, status: int, chart: dict[str, Any]) -> None:
    if status == 404:
        raise InputError(
            f"Yahoo does not know {symbol!r}. Check its spelling. It may be delisted, or have a new ticker."
        )
    if status == 422:
        fix = "Ask for a later span or a longer interval."
        raise InputError(f"Yahoo has no {interval_name(interval)} bars of {symbol} for that span. {fix}")
    if chart["error"]:
        if "Data doesn't exist" not in chart["error"]["description"]:  # which it says of the time before a listing
            raise Unavailable(f"Yahoo answered a request for {symbol} with an error (HTTP {status}).")
        return
    result = chart["result"][0]
    if result["meta"]["currency"] not in ("USD", None):
        raise InputError(f"{symbol} is not quoted in dollars on Yahoo. Use the symbol of a US listing.")
    # A minute without trades has no prices, but a run of days always has some.
    closes = result["indicators"]["quote"][0].get("close", [])
    if interval == DAY and len(closes) > 1 and not any(closes):
        raise Unavailable(f"Yahoo sent rows without prices for {symbol}.")


def _unadjust_daily(symbol: str, days: pd.DataFrame) -> pd.DataFrame:
    """Return daily rows with Yahoo's split adjustment undone, and the product of later splits in `later_splits`."""
    splits = days["split"].replace(0, 1).to_numpy()
    applied = np.ones(len(days))
    for row in np.flatnonzero(splits != 1).tolist():
        if _was_applied(symbol, days, row, splits[row]):
            applied[row] = splits[row]
    # A dividend on the day of a split is owed on the old shares.
    per_share = days["dividend"] * _product_after(applied) * applied
    return _multiply_prices(days, _product_after(applied)).assign(
        dividend=per_share.round(4), split=splits, later_splits=_product_after(splits)
    )


def _unadjust_intraday(bars: pd.DataFrame, days: pd.DataFrame) -> pd.DataFrame:
    """Return intraday bars with any split adjustment undone.

    Yahoo may adjust them but not the daily rows, or the reverse, so each session is compared with its raw close.
    """
    sessions = seconds_of(bars["time"]) // DAY
    by_session = days.set_index(seconds_of(days["time"]) // DAY)
    later = by_session["later_splits"].reindex(sessions, method="ffill").fillna(days["split"].prod()).to_numpy()
    typical = bars["close"].groupby(sessions).transform("median").to_numpy()
    close = by_session["close"].reindex(sessions).to_numpy()
    return _multiply_prices(bars, np.where(_shows_split(typical * later, close, later), 1, later))


def _was_applied(symbol: str, days: pd.DataFrame, row: int, split: float) -> bool:
    """Return whether Yahoo has divided earlier prices by this row's split, assuming so unless they jump by it."""
    before, after = days["close"].iloc[:row].dropna(), days["open"].fillna(days["close"]).iloc[row:].dropna()
    if after.empty and seconds_of(days["time"])[row] > time.time() - DAY:
        raise Unavailable(f"{symbol} splits today, and its earlier prices cannot be read before its first trade.")
    return before.empty or after.empty or not _shows_split(before.iloc[-1], after.iloc[0], split)


def _shows_split(before: np.ndarray, after: np.ndarray, split: np.ndarray | float) -> np.ndarray:
    """Return whether each `before` / `after` is nearer `split` than 1 in logs; False for a split under 1.2-fold."""
    with np.errstate(divide="ignore", invalid="ignore"):
        step, size = np.log(before / after), np.log(split)
    return (abs(size) >= _VISIBLE_SPLIT) & (abs(step - size) < abs(step))


def _product_after(splits: np.ndarray) -> np.ndarray:
    return np.append(np.cumprod(splits[::-1])[::-1], 1)[1:]


def _multiply_prices(rows: pd.DataFrame, factors: np.ndarray) -> pd.DataFrame:
    prices = {name: _round_to_tick(rows[name].to_numpy() * factors) for name in frames.PRICES}
    return rows.assign(**prices, volume=(rows["volume"] / factors).round())


def _round_to_tick(prices: np.ndarray) -> np.ndarray:
    """Round prices to the tick, first removing float32 noise, which varies with splits and could tip a half cent."""
    scale = 10 ** (5 - np.floor(np.log10(np.maximum(prices, 1e-9))))
    clean = np.rint(prices * scale) / scale
    return np.where(clean < 1, clean.round(4), clean.round(2))
