"""Made-up markets with a known pattern. A bar is the same whenever, and with whatever span, it is asked for."""

from dataclasses import replace
from datetime import date
from typing import Literal
from zlib import crc32

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt
from scipy.signal import lfilter

from paperdesk import InputError
from paperdesk.feed import Feed, Want
from paperdesk.files.dataset import Dataset
from paperdesk.market.bars import clock_of
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY, day_number
from paperdesk.market.venues import VENUES

from .headlines import plant_headlines

_FIRST_DAY, _LAST_DAY = day_number(date(1990, 1, 1)), day_number(date(2098, 12, 31))
_AHEAD = 14  # days beyond the span: past any holiday, and so that the daemon need not ask for every bar
_LEASH = 1_000  # the half-life in days of a pull toward the first price, so that decades later it is still sensible
_FIRST_PRICE = 50.0
_DAILY_VOLUME = 5_000_000
_HALF_SPREAD_BPS = 1.0
_SYMBOLS = {
    "ticker": ("SIMA", "SIMB", "SIMC", "SIMD"),
    "code": ("600001.SH", "600002.SH", "000001.SZ", "300001.SZ"),
    "pair": ("SIMA/USDT", "SIMB/USDT"),
}


class SimulatedFeed(Feed):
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

    def fetch(self, want: Want, start: int, end: int) -> Dataset:
        if want.universe:
            raise InputError(f"The simulated feed has no index {want.universe!r}. Name any symbols instead.")
        calendar = calendar_of(want.market)
        first, last = max(start // DAY - 1, _FIRST_DAY + 7), min(end // DAY + _AHEAD, _LAST_DAY)
        sessions = calendar.labels(_FIRST_DAY, last, DAY) // DAY
        labels = calendar.labels(first, last, want.interval)
        days = clock_of(labels, want.market, want.interval)["day"]
        symbols = want.symbols or _SYMBOLS[VENUES[want.market].symbol_style]
        decimals = 2 if VENUES[want.market].trades_shares else 6
        frames = [self._bars(symbol, sessions, days, decimals) for symbol in symbols]
        bars = pd.concat(frames, ignore_index=True).assign(
            symbol=pd.Categorical(np.repeat(symbols, len(labels)), symbols),
            time=np.tile(labels, len(symbols)).astype("datetime64[s]"),
        )
        # An estimate would take a planted reversal for a bounce between the bid and the ask.
        securities = pd.DataFrame({"symbol": symbols, "half_spread_bps": _HALF_SPREAD_BPS})
        return Dataset(bars, securities=securities, news=self._news(want, first, last) if want.news else None)

    def _news(self, want: Want, first_day: int, last_day: int) -> pd.DataFrame | None:
        if self.params.pattern != "news":
            return None
        # A headline falls after the bar before its own, and speaks of the one after.
        bars = self.fetch(replace(want, news=False), (first_day - _AHEAD) * DAY, last_day * DAY).bars
        return plant_headlines(bars, want.market, want.interval, self.params.seed, self.params.accuracy)

    def _bars(self, symbol: str, sessions: np.ndarray, days: np.ndarray, decimals: int) -> pd.DataFrame:
        """A Brownian bridge joins each session's close to the one before."""
        closes, name = self._log_closes(symbol, sessions), crc32(symbol.encode())
        parts = [np.empty((5, 0))]
        for day, count in zip(*np.unique(days, return_counts=True), strict=True):
            session, generator = (
                sessions.searchsorted(day),
                np.random.default_rng([self.params.seed, name, 0, day]),
            )
            moves, above, below, busy = generator.standard_normal((4, count))
            if self.params.pattern == "drifts":
                moves += self._drift(generator.standard_normal(2 * count))[count:]  # under way at the open
            size = self.params.volatility / count**0.5
            moves = (moves - moves.mean()) * size + (closes[session] - closes[session - 1]) / count
            close = closes[session - 1] + moves.cumsum()
            open_ = close - moves
            high = np.maximum(open_, close) + abs(above) * size / 2
            low = np.minimum(open_, close) - abs(below) * size / 2
            parts.append(np.stack([open_, high, low, close, busy / 3 + np.log(_DAILY_VOLUME / count)]))
        *prices, volume = np.exp(np.concatenate(parts, axis=1))
        rounded = (_FIRST_PRICE * np.array(prices)).round(decimals)
        return pd.DataFrame(rounded.T, columns=["open", "high", "low", "close"]).assign(volume=volume.round())

    def _log_closes(self, symbol: str, sessions: np.ndarray) -> np.ndarray:
        def shocks(name: str, purpose: int) -> np.ndarray:
            generator = np.random.default_rng([self.params.seed, crc32(name.encode()), purpose])
            return self.params.volatility * generator.standard_normal(len(sessions))

        half_life = self.params.half_life
        if self.params.pattern == "pairs":
            return _fading(shocks("", 1), _LEASH) + _fading(shocks(symbol, 1) / 2, half_life)
        if self.params.pattern == "echoes":
            moves, signs = shocks(symbol, 1), np.where(sessions < day_number(self.params.flips_on or date.max), 1, -1)
            moves[1:] += self.params.strength * signs[1:] * moves[:-1]
            return _fading(moves, _LEASH)
        drift = self._drift(shocks(symbol, 2)) if self.params.pattern == "trends" else 0
        return _fading(shocks(symbol, 1) + drift, _LEASH)

    def _drift(self, shocks: np.ndarray) -> np.ndarray:
        return _fading(shocks, self.params.half_life) * self.params.strength / self.params.half_life**0.5


def _fading(shocks: np.ndarray, half_life: float) -> np.ndarray:
    """The running sum of shocks that each fade."""
    return np.asarray(lfilter([1], [1, -(0.5 ** (1 / half_life))], shocks))
