"""The indicators, by TA-Lib's definitions. Each is a function of plain arrays, and says how many bars it reads."""

from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..errors import InputError
from ..hooks import MAX_HISTORY
from ..market.indicator_chunks import lagged
from ..market.rolling import rolling_deviation, rolling_mean
from .inputs import Indicator, Source
from .smoothing import ROOM, Smoothing

_RANGE = ("high", "low", "close")


class Macd(NamedTuple):
    line: np.ndarray  # the fast average less the slow one
    signal: np.ndarray
    histogram: np.ndarray


class Bands(NamedTuple):
    upper: np.ndarray
    middle: np.ndarray
    lower: np.ndarray


class Stochastic(NamedTuple):
    k: np.ndarray
    d: np.ndarray


def price(bars: Source, of: str = "close", ago: int = 0, *, interval: str | None = None) -> np.ndarray:
    """Return a field of the newest closed bar, or of the one `ago` bars before it."""
    name = _checked_call("price", ago, least=0)
    return Indicator(name, [of], ago + 1, lambda values: _before(values, ago)).on(bars, interval)


def sma(bars: Source, length: int, *, of: str = "close", interval: str | None = None) -> np.ndarray:
    """Return the simple moving average."""
    name = _checked_call("sma", length)
    return Indicator(name, [of], length, lambda values: rolling_mean(values, length)).on(bars, interval)


def ema(bars: Source, length: int, *, of: str = "close", interval: str | None = None) -> np.ndarray:
    """Return the exponential moving average, in which the newest bar weighs 2 / (length + 1)."""
    name = _checked_call("ema", length)
    average = Smoothing.exponential(length, _room(interval))
    return Indicator(name, [of], average.window, average).on(bars, interval)


def highest(bars: Source, length: int, *, of: str = "high", interval: str | None = None) -> np.ndarray:
    """Return the highest high of the last `length` bars, the newest included."""
    name = _checked_call("highest", length)
    return Indicator(name, [of], length, lambda values: _rolling_max(values, length)).on(bars, interval)


def lowest(bars: Source, length: int, *, of: str = "low", interval: str | None = None) -> np.ndarray:
    """Return the lowest low of the last `length` bars, the newest included."""
    name = _checked_call("lowest", length)
    return Indicator(name, [of], length, lambda values: -_rolling_max(-values, length)).on(bars, interval)


def roc(bars: Source, length: int = 1, *, of: str = "close", interval: str | None = None) -> np.ndarray:
    """Return the rate of change over `length` bars, as a fraction."""
    name = _checked_call("roc", length)
    return Indicator(name, [of], length + 1, lambda values: _change(values, length)).on(bars, interval)


def volatility(bars: Source, length: int = 20, *, interval: str | None = None) -> np.ndarray:
    """Return the sample standard deviation of the last `length` bars' returns, which is not annualised."""
    name = _checked_call("volatility", length, least=2)

    def compute(close: np.ndarray) -> np.ndarray:
        return rolling_deviation(_change(close, 1), length)

    return Indicator(name, ["close"], length + 1, compute).on(bars, interval)


def rsi(bars: Source, length: int = 14, *, interval: str | None = None) -> np.ndarray:
    """Return Wilder's relative strength index, from 0 to 100. It is 50 where the price has not moved."""
    name = _checked_call("rsi", length)
    average = Smoothing.wilder(length, _room(interval))

    def compute(close: np.ndarray) -> np.ndarray:
        moves = close - _before(close)
        return 100 * _share(average(moves.clip(min=0)), average(np.abs(moves)), 0.5)

    return Indicator(name, ["close"], average.window + 1, compute).on(bars, interval)


def macd(bars: Source, fast: int = 12, slow: int = 26, signal: int = 9, *, interval: str | None = None) -> Macd:
    """Return the moving average convergence divergence: its `line`, `signal` and `histogram`."""
    name = _checked_call("macd", fast, slow, signal)
    of_line = Smoothing.exponential(signal, _room(interval) // 3)
    of_fast, of_slow = (Smoothing.exponential(length, _room(interval) - of_line.window) for length in (fast, slow))

    def compute(close: np.ndarray) -> np.ndarray:
        line = of_fast(close) - of_slow(close)
        smoothed = of_line(line)
        return np.dstack([line, smoothed, line - smoothed])

    window = max(of_fast.window, of_slow.window) + of_line.window - 1
    return Macd(*_lines(Indicator(name, ["close"], window, compute).on(bars, interval)))


def bollinger(bars: Source, length: int = 20, width: float = 2.0, *, interval: str | None = None) -> Bands:
    """Return the `upper`, `middle` and `lower` Bollinger bands, `width` population standard deviations apart."""
    name = _checked_call("bollinger", length, least=2)

    def compute(close: np.ndarray) -> np.ndarray:
        middle = rolling_mean(close, length)
        distance = width * rolling_deviation(close, length) * np.sqrt(1 - 1 / length)
        return np.dstack([middle + distance, middle, middle - distance])

    return Bands(*_lines(Indicator(name, ["close"], length, compute).on(bars, interval)))


def atr(bars: Source, length: int = 14, *, interval: str | None = None) -> np.ndarray:
    """Return Wilder's average true range, in units of price."""
    name = _checked_call("atr", length)
    average = Smoothing.wilder(length, _room(interval))

    def compute(high: np.ndarray, low: np.ndarray, close: np.ndarray) -> np.ndarray:
        return average(np.maximum(high, _before(close)) - np.minimum(low, _before(close)))

    return Indicator(name, _RANGE, average.window + 1, compute).on(bars, interval)


def adx(bars: Source, length: int = 14, *, interval: str | None = None) -> np.ndarray:
    """Return Wilder's average directional index, from 0 to 100."""
    name = _checked_call("adx", length)
    average = Smoothing.wilder(length, _room(interval) // 2)

    def compute(high: np.ndarray, low: np.ndarray) -> np.ndarray:
        rise, fall = high - _before(high), _before(low) - low
        # Equal moves count for neither side, and an adjustment's rounding must not tell them apart.
        is_unequal = np.abs(rise - fall) > 1e-12 * high
        up = average(rise.clip(min=0) * ((rise > fall) & is_unequal))
        down = average(fall.clip(min=0) * ((fall > rise) & is_unequal))
        return average(100 * _share(np.abs(up - down), up + down, 0.0))

    return Indicator(name, ["high", "low"], 2 * average.window, compute).on(bars, interval)


def stochastic(bars: Source, length: int = 14, k: int = 3, d: int = 3, *, interval: str | None = None) -> Stochastic:
    """Return the slow stochastic oscillator's lines `k` and `d`, from 0 to 100. A range without width counts as 50."""
    name = _checked_call("stochastic", length, k, d)

    def compute(high: np.ndarray, low: np.ndarray, close: np.ndarray) -> np.ndarray:
        bottom = -_rolling_max(-low, length)
        line = rolling_mean(100 * _share(close - bottom, _rolling_max(high, length) - bottom, 0.5), k)
        return np.dstack([line, rolling_mean(line, d)])

    return Stochastic(*_lines(Indicator(name, _RANGE, length + k + d - 2, compute).on(bars, interval)))


def crossed_above(one: np.ndarray | float, other: np.ndarray | float) -> np.ndarray:
    """Return a mask of the bars on which `one` is above `other`, and was not on the bar before.

    It reads one bar more than its arguments do.
    """
    lead = np.subtract(one, other, dtype=float)
    return (lead > 0) & (_before(lead) <= 0)


def _checked_call(function: str, *lengths: int, least: int = 1) -> str:
    """Return the call as text for messages. Raise InputError unless each length is a whole number of bars."""
    call = f"{function}({', '.join(f'{length!r:.20}' for length in lengths)})"
    if not all(isinstance(length, Integral) and least <= int(length) <= MAX_HISTORY for length in lengths):
        raise InputError(f"{call}: give the bars first, and then whole numbers from {least} to {MAX_HISTORY:,}.")
    return call


def _room(interval: str | None) -> int:
    """Return the bars that an average may fill. Longer bars take much `history`, so it reads no more than it must."""
    return 0 if interval else ROOM


def _lines(values: np.ndarray) -> np.ndarray:
    return np.moveaxis(values, -1, 0)


def _before(values: np.ndarray, bars: int = 1) -> np.ndarray:
    return lagged(values.T, bars).T if bars else values.copy()


def _change(values: np.ndarray, bars: int) -> np.ndarray:
    return _share(values, _before(values, bars), np.nan) - 1


def _share(part: np.ndarray, whole: np.ndarray, of_nothing: float) -> np.ndarray:
    return np.divide(part, whole, out=np.full(part.shape, of_nothing), where=whole != 0)


def _rolling_max(values: np.ndarray, length: int) -> np.ndarray:
    highs = np.full(values.shape, np.nan)
    if len(values) >= length:
        highs[length - 1 :] = sliding_window_view(values, length, axis=0).max(axis=-1)
    return highs
