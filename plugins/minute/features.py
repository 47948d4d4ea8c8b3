"""The LSTM's windows, kept as one table of bars and cut out when they are needed."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from paperdesk import Panel
from paperdesk.market.feature_cache import cached
from paperdesk.market.indicator_chunks import Prices, price_chunks, prices_by_symbol

from .indicators import FROM_VOLUME, NAMES, indicators
from .rules import minutes_since_open

_SESSION_MINUTES = 390


def input_names(volume: bool) -> list[str]:
    return [*(name for name in NAMES if volume or name not in FROM_VOLUME), "minute"]


class Windows:
    """Each stretch comes with the bars before it, so that a window never joins two runs of the indicators."""

    def __init__(self, panel: Panel, names: Sequence[str], length: int) -> None:
        minutes, parts, size = minutes_since_open(panel) / _SESSION_MINUTES, [], length
        self._length, self.ends = length, np.zeros(panel.bars.shape, np.int64)  # each bar's row of the table
        for rows, prices in price_chunks(panel, panel.warm_up):
            kept = min(rows.stop - rows.start + length - 1, prices.close.shape[1])
            for column, own in prices_by_symbol(prices):
                parts.append(_inputs(own, minutes[rows.stop - kept : rows.stop], names))
                size += kept
                self.ends[rows, column] = np.arange(size - (rows.stop - rows.start), size)
        self.table = np.concatenate([np.full((length, len(names)), np.nan), *parts])
        gaps = np.isnan(self.table).any(axis=1).cumsum()
        self.ready = (self.ends > 0) & (gaps[self.ends] == gaps[self.ends - length])
        self.ready[: panel.warm_up] = False

    def at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The windows that end with these bars, which must be `ready`."""
        windows = _cut(self.table, self.ends[rows, columns].ravel(), self._length)
        return windows.reshape(*rows.shape, *windows.shape[1:])


@cached
def _inputs(prices: Prices, minutes: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """For as many of the last bars as there are `minutes`."""
    inputs = indicators(prices) | {"minute": minutes}
    return np.array([inputs[name][-len(minutes) :] for name in names]).T


@njit(cache=True, error_model="numpy")
def _cut(table: np.ndarray, ends: np.ndarray, length: int) -> np.ndarray:
    """Each column but the last, the minute, is z-scored within its window. A constant one becomes zero."""
    width = table.shape[1]
    windows = np.empty((len(ends), length, width), np.float32)
    mean, factor = np.empty(width), np.empty(width)
    for n, end in enumerate(ends):
        bars = table[end + 1 - length : end + 1]
        mean[:], factor[:] = 0, 0
        for bar in range(length):
            for k in range(width):
                mean[k] += bars[bar, k]
        mean /= length
        for bar in range(length):
            for k in range(width):
                factor[k] += (bars[bar, k] - mean[k]) ** 2
        for k in range(width):
            factor[k] = np.sqrt(length / factor[k]) if factor[k] > (1e-9 * mean[k]) ** 2 + 1e-22 else 0.0
        mean[-1], factor[-1] = 0, 1
        for bar in range(length):
            for k in range(width):
                windows[n, bar, k] = (bars[bar, k] - mean[k]) * factor[k]
    return windows
