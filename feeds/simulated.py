"""The `simulated` feed: synthetic markets with a known pattern, and synthetic headlines that hint at their moves."""

from dataclasses import replace
from datetime import date
from typing import Any, Literal
from zlib import crc32

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt

from paperdesk import InputError
from paperdesk.compiling import cached_njit
from paperdesk.feed import Feed, Want
from paperdesk.files.dataset import Dataset
from paperdesk.market.bars import clock_of, seconds_of
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, day_number
from paperdesk.market.venues import VENUES, Market

_FIRST_DAY, _LAST_DAY = day_number(date(1990, 1, 1)), day_number(date(2098, 12, 31))
_NEWS_MARGIN = 14  # days on each side of the span, past any holiday
_CLOSES_AHEAD = 64  # sessions for which each symbol's daily closes are kept, since they take long to draw
_REVERSION_DAYS = 1_000  # the half-life of a pull toward the first price, which keeps prices sensible for decades
_FIRST_PRICE = 50.0
_DAILY_VOLUME = 5_000_000
_HALF_SPREAD_BPS = 1.0
_COLUMNS = ["open", "high", "low", "close", "volume"]
_SYMBOLS = {
    "ticker": ("SIMA", "SIMB", "SIMC", "SIMD"),
    "code": ("600001.SH", "600002.SH", "000001.SZ", "300001.SZ"),
    "pair": ("SIMA/USDT", "SIMB/USDT"),
}

_HEADLINE_RATE, _HINT_RATE = 0.6, 0.5  # the share of bars with a headline, and of headlines with a hint


class SimulatedFeed(Feed):
    """Generates bars with a planted pattern. A bar is the same whenever, and in whatever span, it is fetched."""

    class Params(Feed.Params):
        seed: NonNegativeInt = 0
        # noise: independent walks. pairs: one shared walk, and spreads that revert. trends: drifts that last.
        # drifts: the same within each session, for intraday bars. news: noise, with headlines that hint at it.
        # echoes: each day repeats a part of the move before, and from `flips_on` reverses it instead.
        pattern: Literal["noise", "pairs", "trends", "drifts", "news", "echoes"] = "noise"
        flips_on: date | None = None
        volatility: float = Field(0.012, gt=0, le=0.05)  # daily
        half_life: float = Field(10, ge=1)  # of a spread or a trend in days, and of a drift in bars
        strength: float = Field(0.2, ge=0, le=5)  # roughly, a trend's, drift's or echo's size over that of the noise
        accuracy: float = Field(0.8, ge=0, le=1)  # how often a headline's hint is right

    def __init__(self, params: Any = None) -> None:
        super().__init__(params)
        self._kept_closes: dict[tuple[Market, str], tuple[int, np.ndarray]] = {}  # with the number of the first

    def fetch(self, want: Want, start: int, end: int) -> Dataset:
        if want.universe:
            raise InputError(f"The simulated feed has no index {want.universe!r}. Name any symbols instead.")
        calendar = calendar_of(want.market)
        first, last = max(start // DAY, _FIRST_DAY + 7), min(end // DAY, _LAST_DAY)
        labels = calendar.labels(first, last, want.interval)
        days, counts = np.unique(clock_of(labels, want.market, want.interval)["day"], return_counts=True)
        symbols = want.symbols or _SYMBOLS[VENUES[want.market].symbol_style]
        inside = slice(labels.searchsorted(start), labels.searchsorted(end, "right"))
        labels = labels[inside]
        values = np.empty((len(_COLUMNS), len(symbols), len(labels)))
        for column, symbol in enumerate(symbols if len(labels) else ()):
            values[:, column] = np.exp(self._log_bars(want.market, symbol, days, counts)[:, inside])
        values[:-1] = (_FIRST_PRICE * values[:-1]).round(2 if VENUES[want.market].trades_shares else 6)
        values[-1] = values[-1].round()
        bars = pd.DataFrame(values.reshape(len(_COLUMNS), -1).T, columns=_COLUMNS, copy=False)
        bars["symbol"] = pd.Categorical.from_codes(np.arange(len(symbols)).repeat(len(labels)), pd.Index(symbols))
        bars["time"] = np.tile(labels, len(symbols)).astype("datetime64[s]")
        # An estimate would take a planted reversal for a bounce between the bid and the ask.
        securities = pd.DataFrame({"symbol": symbols, "half_spread_bps": _HALF_SPREAD_BPS})
        return Dataset(bars, securities=securities, news=self._news(want, first, last) if want.news else None)

    def version(self) -> object:
        return "it never changes"

    def _news(self, want: Want, first_day: int, last_day: int) -> pd.DataFrame | None:
        if self.params.pattern != "news":
            return None
        # A headline is published between two closes, and hints at the bar after the second of them.
        bars = self.fetch(
            replace(want, news=False), (first_day - _NEWS_MARGIN) * DAY, (last_day + _NEWS_MARGIN + 1) * DAY - 1
        ).bars
        return plant_headlines(bars, want.market, want.interval, self.params.seed, self.params.accuracy)

    def _log_bars(self, market: Market, symbol: str, days: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return the logs of OHLCV columns with `counts` bars on these days: a random path that joins their closes."""
        closes = self._closes_of(market, symbol, days)
        ends = counts.cumsum()
        bars = np.empty((len(_COLUMNS), ends[-1]))
        for count in np.unique(counts).tolist():
            alike = np.flatnonzero(counts == count)
            places = ends[alike, None] - count + np.arange(count)
            bars[:, places] = self._log_sessions(symbol, days[alike], count, closes[alike], closes[alike + 1])
        return bars

    def _log_sessions(
        self, symbol: str, days: np.ndarray, count: int, last_closes: np.ndarray, closes: np.ndarray
    ) -> np.ndarray:
        """Return the logs of OHLCV as columns × days × bars, for sessions that all have `count` bars."""
        has_drifts = self.params.pattern == "drifts"
        draws = np.empty((len(days), 6 if has_drifts else 4, count))
        key = self.params.seed, crc32(symbol.encode()), 0
        for day, day_draws in zip(days.tolist(), draws, strict=True):
            np.random.default_rng([*key, day]).standard_normal(out=day_draws)
        moves, above, below, volume_noise = draws.transpose(1, 0, 2)[:4]
        if has_drifts:
            moves += self._drift(draws[:, 4:].reshape(len(days), -1))[:, count:]  # under way at the open
        bar_volatility = self.params.volatility / count**0.5
        moves = (moves - moves.mean(axis=1, keepdims=True)) * bar_volatility + (closes - last_closes)[:, None] / count
        close = last_closes[:, None] + moves.cumsum(axis=1)
        open_ = close - moves
        high = np.maximum(open_, close) + abs(above) * bar_volatility / 2
        low = np.minimum(open_, close) - abs(below) * bar_volatility / 2
        return np.stack([open_, high, low, close, volume_noise / 3 + np.log(_DAILY_VOLUME / count)])

    def _closes_of(self, market: Market, symbol: str, days: np.ndarray) -> np.ndarray:
        """Return a symbol's log close of the session before these consecutive ones, and then of each of them."""
        sessions = calendar_of(market).sessions
        sessions = sessions[sessions.searchsorted(_FIRST_DAY) :]
        start = int(sessions.searchsorted(days[0])) - 1
        stop = start + len(days) + 1
        first, closes = self._kept_closes.get((market, symbol), (0, np.empty(0)))
        if start < first or stop > first + len(closes):
            first, closes = start, self._log_closes(symbol, sessions[: stop + _CLOSES_AHEAD])[start:].copy()
            self._kept_closes[market, symbol] = first, closes
        return closes[start - first : stop - first]

    def _log_closes(self, symbol: str, sessions: np.ndarray) -> np.ndarray:
        def shocks(name: str, purpose: int) -> np.ndarray:
            generator = np.random.default_rng([self.params.seed, crc32(name.encode()), purpose])
            return self.params.volatility * generator.standard_normal(len(sessions))

        half_life = self.params.half_life
        if self.params.pattern == "pairs":
            return _decaying_sum(shocks("", 1), _REVERSION_DAYS) + _decaying_sum(shocks(symbol, 1) / 2, half_life)
        if self.params.pattern == "echoes":
            moves = shocks(symbol, 1)
            signs = np.where(sessions < day_number(self.params.flips_on or date.max), 1, -1)
            moves[1:] += self.params.strength * signs[1:] * moves[:-1]
            return _decaying_sum(moves, _REVERSION_DAYS)
        drift = self._drift(shocks(symbol, 2)) if self.params.pattern == "trends" else 0
        return _decaying_sum(shocks(symbol, 1) + drift, _REVERSION_DAYS)

    def _drift(self, shocks: np.ndarray) -> np.ndarray:
        return _decaying_sum(shocks, self.params.half_life) * self.params.strength / self.params.half_life**0.5


def _decaying_sum(shocks: np.ndarray, half_life: float) -> np.ndarray:
    """Return the running sum along the last axis, in which each shock fades with this half-life."""
    sums = np.array(shocks, float, order="C")
    _accumulate(np.atleast_2d(sums), 0.5 ** (1 / half_life))
    return sums


@cached_njit()
def _accumulate(rows: np.ndarray, decay: float) -> None:
    # scipy's `lfilter` does the same, but importing it takes longer than most fetches.
    for row in range(rows.shape[0]):
        for step in range(1, rows.shape[1]):
            rows[row, step] += decay * rows[row, step - 1]


def _choices(**lists: str) -> dict[str, list[str]]:
    return {name: text.split(",") for name, text in lists.items()}


ENGLISH = _choices(
    up="beats,raises,tops,lifts,boosts,exceeds",
    down="misses,cuts,lowers,slashes,trims,withdraws",
    neutral="reviews,publishes,discusses,repeats,presents,schedules,details,confirms",
    period="quarterly,annual,interim,regional,monthly,group,export,retail",
    subject="sales,profit,margin,revenue,output,earnings,order,cash",
    measure="forecast,target,outlook,estimate,guidance,goal",
    aside="says filing,sources say,ahead of meeting,after board vote,in letter to holders,at investor day",
)
CHINESE = _choices(
    up="上调,提高,超出,增加,突破,刷新",
    down="下调,削减,不及,撤回,降低,错失",
    neutral="审议,发布,讨论,重申,介绍,安排,说明,确认",
    period="季度,年度,中期,区域,月度,集团,出口,零售",
    subject="销售,利润,毛利,营收,产量,盈利,订单,现金",
    measure="预测,目标,展望,预期,指引,计划",
    aside="公告显示,消息人士称,股东会召开在即,董事会已表决,详见致股东信,投资者日披露",
)


def plant_headlines(bars: pd.DataFrame, market: Market, interval: int, seed: int, accuracy: float) -> pd.DataFrame:
    """Return a table of made-up headlines, some with a verb that tells the next bar's direction with `accuracy`.

    Each is published at a random time between two closes, so also at night and at the weekend.
    """
    is_chinese = VENUES[market].language == "zh"
    words = CHINESE if is_chinese else ENGLISH
    template = "{}{}{}{}{}，{}" if is_chinese else "{} {} {} {} {}, {}"
    items = []
    for symbol, symbol_bars in bars.groupby("symbol", observed=True):
        labels = seconds_of(symbol_bars["time"])
        name = str(symbol).partition("/")[0]
        closes = calendar_of(market).closes(labels, interval)
        rises = (symbol_bars["close"] > symbol_bars["open"]).to_numpy()
        days = zip(*np.unique(labels // DAY, return_counts=True), strict=True)
        draws = np.concatenate(
            [np.random.default_rng([seed, crc32(name.encode()), 3, day]).random((count, 9)) for day, count in days]
        )
        for row in np.flatnonzero(draws[1:-1, 0] < _HEADLINE_RATE) + 1:
            _, hint_draw, accuracy_draw, delay, *picks = draws[row]
            direction = "up" if rises[row + 1] == (accuracy_draw < accuracy) else "down"
            verbs = direction if hint_draw < _HINT_RATE else "neutral"
            parts = zip((verbs, "period", "subject", "measure", "aside"), picks, strict=True)
            headline = template.format(name, *(words[part][int(pick * len(words[part]))] for part, pick in parts))
            items.append((symbol, closes[row] - int(delay * (closes[row] - closes[row - 1])), headline))
    return pd.DataFrame(items, columns=["symbol", "time", "headline"]).astype({"time": "datetime64[s]"})
