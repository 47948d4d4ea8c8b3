"""The LSTM's windows, kept as one table of bars and cut out when they are needed."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from paperdesk import Panel
from paperdesk.market.stretches import each_symbol, stretches

from .indicators import FROM_VOLUME, NAMES, indicators, over_volatility
from .params import MinuteParams
from .session import minutes_since_open

_SESSION_MINUTES = 390


def input_names(params: MinuteParams, volume: bool) -> list[str]:
    names = [name for name in NAMES if volume or name not in FROM_VOLUME]
    return [*names, *["volatility"] * (params.normalise == "volatility"), "minute"]


class Windows:
    """Each stretch comes with the bars before it, so that a window never joins two runs of the indicators."""

    def __init__(self, panel: Panel, names: Sequence[str], params: MinuteParams) -> None:
        self._length, self._own_scores = params.window, params.normalise == "window"
        minutes, parts, size = minutes_since_open(panel) / _SESSION_MINUTES, [], params.window
        self.ends = np.zeros(panel.bars.shape, np.int64)  # each bar's row of the table
        for rows, prices in stretches(panel):
            kept = min(rows.stop - rows.start + params.window - 1, prices.close.shape[1])
            for column, own in each_symbol(prices):
                inputs = indicators(own) if self._own_scores else over_volatility(indicators(own))
                inputs["minute"] = minutes[rows.stop - kept : rows.stop]
                parts.append(np.array([inputs[name][-kept:] for name in names], self._type).T)
                size += kept
                self.ends[rows, column] = np.arange(size - (rows.stop - rows.start), size)
        self.table = np.concatenate([np.full((params.window, len(names)), np.nan, self._type), *parts])
        gaps = np.isnan(self.table).any(axis=1).cumsum()
        self.ready = (self.ends > 0) & (gaps[self.ends] == gaps[self.ends - params.window])

    @property
    def _type(self) -> type:
        """Raw prices differ too little within a window for float32."""
        return np.float64 if self._own_scores else np.float32

    def at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The windows that end with these bars, which must be `ready`."""
        windows = _cut(self.table, self.ends[rows, columns].ravel(), self._length, self._own_scores)
        return windows.reshape(*rows.shape, *windows.shape[1:])


@njit(cache=True)
def _cut(table: np.ndarray, ends: np.ndarray, length: int, own_scores: bool) -> np.ndarray:
    """With `own_scores`, each column but the last, the minute, is z-scored within its window."""
    width = table.shape[1]
    windows = np.empty((len(ends), length, width), np.float32)
    mean, factor = np.zeros(width), np.ones(width)
    for n, end in enumerate(ends):
        bars = table[end + 1 - length : end + 1]
        if own_scores:
            mean[:], factor[:] = 0, 0
            for bar, k in np.ndindex(length, width):
                mean[k] += bars[bar, k] / length
            for bar, k in np.ndindex(length, width):
                factor[k] += (bars[bar, k] - mean[k]) ** 2 / length
            for k in range(width):
                factor[k] = factor[k] ** -0.5 if factor[k] > (1e-10 * mean[k]) ** 2 + 1e-24 else 0.0
            mean[-1], factor[-1] = 0, 1
        for bar in range(length):
            for k in range(width):
                windows[n, bar, k] = (bars[bar, k] - mean[k]) * factor[k]
    return windows
