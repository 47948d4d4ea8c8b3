"""The minute agent's inputs: windows of OHLCV bars, 28 technical indicators, drifts and the time of day."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import talib
import torch
from numba import njit
from torch import Tensor

from paperdesk import Panel
from paperdesk.compiling import LINKED_ONLY
from paperdesk.learning.device import upload
from paperdesk.market.calendar import calendar_of
from paperdesk.market.feature_cache import cached
from paperdesk.market.indicator_chunks import Prices, price_chunks, prices_by_symbol
from paperdesk.market.times import DAY, MINUTE

_NAMES = (
    "open", "high", "low", "close", "SMA", "EMA", "WMA", "DEMA", "KAMA", "upper band", "lower band", "SAR", "MOM",
    "STDDEV", "ATR", "MACD", "MACD histogram", "ROC", "TRIX", "RSI", "WILLR", "CCI", "ADX", "+DI", "-DI", "AROONOSC",
    "K", "D", "ULTOSC", "volume", "MFI", "ADOSC", "OBV",
)  # fmt: skip
_FROM_VOLUME = _NAMES[-4:]
_DRIFT_SPANS = (2, 4, 8, 16, 32, 64)  # bars
_DRIFT_NAMES = tuple(f"drift {span}" for span in _DRIFT_SPANS)
_VOLATILITY_SPAN = 128
_MAX_DEVIATIONS = 4.0  # of one bar's return, so that a night or a wild print does not pass for a drift
WARM_UP_BARS = 33  # which MACD needs
_SESSION_MINUTES = 390


def input_names(volume: bool, drifts: bool = False) -> list[str]:
    indicators = (name for name in _NAMES if volume or name not in _FROM_VOLUME)
    return [*indicators, *(_DRIFT_NAMES if drifts else ()), "minute"]


def session_times(panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """Return the opening and the closing time of each bar's session, by the calendar, which knows the half days."""
    calendar = calendar_of(panel.market)
    days, day_index = np.unique(panel.clock["day"].astype(np.int64) * DAY, return_inverse=True)
    return np.array([calendar.opens(day, DAY) for day in days])[day_index], calendar.closes(days, DAY)[day_index]


class Windows:
    """The LSTM's input windows for every bar and symbol, stored as one table of bars and cut out on demand.

    The indicators restart with each chunk of prices. A chunk is stored with the bars before it, so no window spans two.
    Within a window, the bars and each indicator are scaled to a mean of zero and a deviation of `indicator_scale`.
    """

    def __init__(self, panel: Panel, names: Sequence[str], length: int, indicator_scale: float = 1.0) -> None:
        opens, _ = session_times(panel)
        time_of_day = (panel.clock["time"] - opens) / MINUTE / _SESSION_MINUTES
        self._length = length
        self._deviations = np.full(sum(name in _NAMES for name in names), indicator_scale, float)
        self.ends = np.zeros(panel.bars.shape, np.int64)  # each bar's row of the table
        parts = [np.full((length, len(names)), np.nan)]
        size = length
        for rows, columns, prices in price_chunks(panel, panel.warm_up):
            kept = min(rows.stop - rows.start + length - 1, prices.close.shape[1])
            for column, symbol_prices in zip(columns, prices_by_symbol(prices), strict=True):
                parts.append(_inputs(symbol_prices, time_of_day[rows.stop - kept : rows.stop], names))
                size += kept
                self.ends[rows, column] = np.arange(size - (rows.stop - rows.start), size)
        self.table = np.concatenate(parts)
        gaps = np.isnan(self.table).any(axis=1).cumsum()
        self.ready = (self.ends > 0) & (gaps[self.ends] == gaps[self.ends - length])
        self.ready[: panel.warm_up] = False
        self._uploaded: dict[torch.device, DeviceWindows] = {}

    def at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the standardised windows that end with these bars, which must be `ready`."""
        windows = _cut_windows(self.table, self.ends[rows, columns].ravel(), self._length, self._deviations)
        return windows.reshape(*rows.shape, *windows.shape[1:])

    def on(self, device: torch.device) -> "DeviceWindows":
        """Return these windows for a training on the device. All callers share one copy."""
        if device not in self._uploaded:
            scales = _all_scales(self.table, self._length, self._deviations)
            arrays = self.table, *scales, self.ends + (1 - self._length)
            table, *others = (upload(array, device) for array in arrays)
            self._uploaded[device] = DeviceWindows(table.unfold(0, self._length, 1).mT, *others)
        return self._uploaded[device]


class DeviceWindows(NamedTuple):
    """Windows as tensors. Training cuts each out many times, so the scale of each is kept."""

    windows: Tensor  # overlapping views of one table, by their first rows
    means: Tensor  # of each window
    factors: Tensor
    starts: Tensor  # the window that ends with each bar of the panel

    def at(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Return the values that `Windows.at` returns."""
        starts = self.starts[rows, columns].flatten()
        bars, means, factors = (part.index_select(0, starts) for part in (self.windows, self.means, self.factors))
        by_step = bars.sub_(means).mul_(factors).unflatten(0, rows.shape).transpose(-2, -3)
        # An LSTM reads step after step, so this layout in memory spares it a copy in each call.
        return by_step.to(torch.float32, memory_format=torch.contiguous_format).transpose(-2, -3)


@cached
def _inputs(prices: Prices, time_of_day: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Return one symbol's inputs as bars × names, for as many of its last bars as `time_of_day` has."""
    _, high, low, close, volume = prices
    values = (
        *prices[:4],
        *(average(close, 10) for average in (talib.SMA, talib.EMA, talib.WMA, talib.DEMA, talib.KAMA)),
        *talib.BBANDS(close, 20, 2, 2)[::2],
        talib.SAR(high, low, 0.02, 0.2),
        talib.MOM(close, 10),
        talib.STDDEV(close, 10),
        talib.ATR(high, low, close, 14),
        *talib.MACD(close, 12, 26, 9)[::2],
        talib.ROC(close, 10),
        talib.TRIX(close, 10),
        talib.RSI(close, 14),
        *(
            compute(high, low, close, 14)
            for compute in (talib.WILLR, talib.CCI, talib.ADX, talib.PLUS_DI, talib.MINUS_DI)
        ),
        talib.AROONOSC(high, low, 14),
        *talib.STOCH(high, low, close, fastk_period=5, slowk_period=3, slowd_period=3),
        talib.ULTOSC(high, low, close, 7, 14, 28),
        volume,
        talib.MFI(high, low, close, volume, 14),
        talib.ADOSC(high, low, close, volume, 3, 10),
        talib.OBV(close, volume),
    )
    inputs = dict(zip(_NAMES, values, strict=True)) | {"minute": time_of_day}
    inputs |= dict(zip(_DRIFT_NAMES, _drifts(close), strict=True))
    return np.array([inputs[name][-len(time_of_day) :] for name in names]).T


@njit(cache=True, error_model="numpy")
def _drifts(close: np.ndarray) -> np.ndarray:
    """Return exponential averages of the returns as spans × bars, each in deviations of its value on a random walk."""
    drifts = np.zeros((len(_DRIFT_SPANS), len(close)))
    moves = weight = 0.0
    for bar in range(1, len(close)):
        move = np.log(close[bar] / close[bar - 1])
        if np.isnan(move):
            continue
        moves = moves * (1 - 1 / _VOLATILITY_SPAN) + abs(move)
        weight = weight * (1 - 1 / _VOLATILITY_SPAN) + 1
        volatility = moves / weight * np.sqrt(np.pi / 2)
        score = min(max(move / volatility, -_MAX_DEVIATIONS), _MAX_DEVIATIONS) if volatility else 0.0
        for index, span in enumerate(_DRIFT_SPANS):
            decay = 1 - 1 / span
            drifts[index, bar] = decay * drifts[index, bar - 1] + np.sqrt(1 - decay**2) * score
    return drifts


@njit(cache=True, error_model="numpy")
def _cut_windows(table: np.ndarray, ends: np.ndarray, length: int, deviations: np.ndarray) -> np.ndarray:
    """Return the `length` rows of `table` up to each of `ends`, with the first columns scaled to `deviations`."""
    width = table.shape[1]
    windows = np.empty((len(ends), length, width), np.float32)
    mean, factor = np.empty(width), np.empty(width)
    for n, end in enumerate(ends):
        bars = table[end + 1 - length : end + 1]
        _write_scale(bars, deviations, mean, factor)
        for bar in range(length):
            for k in range(width):
                windows[n, bar, k] = (bars[bar, k] - mean[k]) * factor[k]
    return windows


@njit(cache=True, error_model="numpy")
def _all_scales(table: np.ndarray, length: int, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and the factors of each window of `table`, as first rows × 1 × columns."""
    shape = len(table) + 1 - length, 1, table.shape[1]
    means, factors = np.empty(shape), np.empty(shape)
    for start in range(len(means)):
        _write_scale(table[start : start + length], deviations, means[start, 0], factors[start, 0])
    return means, factors


@njit(error_model="numpy", **LINKED_ONLY)
def _write_scale(bars: np.ndarray, deviations: np.ndarray, mean: np.ndarray, factor: np.ndarray) -> None:
    """Write the mean and the factor that give a window's first columns their `deviations`, and leave the others."""
    length, width = len(bars), len(deviations)
    for k in range(width):
        mean[k] = factor[k] = 0
    for bar in range(length):
        for k in range(width):
            mean[k] += bars[bar, k]
    for k in range(width):
        mean[k] /= length
    for bar in range(length):
        for k in range(width):
            factor[k] += (bars[bar, k] - mean[k]) ** 2
    for k in range(width):
        varies = factor[k] > (1e-9 * mean[k]) ** 2 + 1e-22
        factor[k] = deviations[k] * np.sqrt(length / factor[k]) if varies else 0.0
    for k in range(width, len(mean)):
        mean[k], factor[k] = 0, 1
