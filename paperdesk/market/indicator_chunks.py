"""Cuts prices into chunks for recursive indicators, so that replay and the daemon compute the same bits.

An exponential average never quite forgets where it began, and the daemon's window begins later than a replay. So both
restart the indicator at fixed times, each time with the same warm-up of earlier bars.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from .bars import derive_fields
from .panel import Panel

_WARM_UP, _MAX_CHUNK = 128, 256  # bars
CHUNK_HISTORY = _WARM_UP + _MAX_CHUNK


class Prices(NamedTuple):
    """Adjusted OHLCV arrays, as symbols × bars or for one symbol. A missing bar has the last close and no volume."""

    open: np.ndarray
    high: np.ndarray
    low: np.ndarray
    close: np.ndarray
    volume: np.ndarray  # adjusted like the prices, so that their product is the value traded


def price_chunks(panel: Panel, first: int = 0) -> Iterator[tuple[slice, Prices]]:
    """Yield for each chunk of rows that ends after row `first` its slice, and its Prices with up to 128 rows before."""
    chunk_numbers = panel.clock["time"] // (panel.interval * _MAX_CHUNK)
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(chunk_numbers)) + 1).tolist(), len(panel)]):
        if stop <= first:
            continue
        part = panel[max(start - _WARM_UP, 0) : stop]
        bars = part.bars
        if (bars["factor"] != 1).any():
            bars = bars.view(np.uint8).copy().view(bars.dtype)
            bars["factor"][0] = 1  # so that the adjustment does not depend on where the panel begins
            derive_fields(bars, part.clock, 1)
        factor, mark = bars["factor"].T.copy(), bars["mark"].T
        prices = (np.where(bars[name].T > 0, bars[name].T, mark) * factor for name in ("open", "high", "low", "close"))
        volume = np.where(bars["close"].T > 0, bars["volume"].T, mark * 0) / factor
        yield slice(start, stop), Prices(*map(np.ascontiguousarray, (*prices, volume)))


def prices_by_symbol(prices: Prices) -> Iterator[tuple[int, Prices]]:
    """Yield the column and the prices of each symbol that has traded by the last bar."""
    for column in np.flatnonzero(prices.close[:, -1] > 0).tolist():
        yield column, Prices(*(values[column] for values in prices))


def lagged(values: np.ndarray, bars: int = 1) -> np.ndarray:
    """Return the values lagged by `bars` along the last axis, with NaN at the start."""
    shifted = np.full(values.shape, np.nan)
    shifted[..., bars:] = values[..., :-bars]
    return shifted


def has_volume(panel: Panel) -> bool:
    return bool((panel.bars["volume"] >= 0).any())


def require_volume(panel: Panel) -> None:
    if (panel.bars["close"] > 0).any() and not has_volume(panel):
        raise InputError("The model reads volume, which this data lacks. Add it, or train a model on this data.")
