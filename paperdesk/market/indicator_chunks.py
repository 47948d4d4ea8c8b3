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
_SYMBOLS_AT_ONCE = 64  # few enough for their bars to stay in the processor's cache


class Prices(NamedTuple):
    """Adjusted OHLCV arrays, as symbols × bars or for one symbol. A missing bar has the last close and no volume."""

    open: np.ndarray
    high: np.ndarray
    low: np.ndarray
    close: np.ndarray
    volume: np.ndarray  # adjusted like the prices, so that their product is the value traded


def chunk_rows(panel: Panel, first: int = 0) -> list[slice]:
    """Return the rows of each chunk that ends after row `first`."""
    chunk_numbers = panel.clock["time"] // (panel.interval * _MAX_CHUNK)
    bounds = [0, *(np.flatnonzero(np.diff(chunk_numbers)) + 1).tolist(), len(panel)]
    return [slice(start, stop) for start, stop in pairwise(bounds) if stop > max(first, 0)]


def chunks(panel: Panel, first: int = 0) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the rows and a few columns at a time, for each chunk of rows that ends after row `first`.

    Symbols that have not traded by its end are left out, so that a result which is cached for a chunk's Prices also
    serves a span with later listings.
    """
    for rows in chunk_rows(panel, first):
        listed = np.flatnonzero(panel.bars[rows.stop - 1]["mark"] > 0)
        for offset in range(0, len(listed), _SYMBOLS_AT_ONCE):
            yield rows, listed[offset : offset + _SYMBOLS_AT_ONCE]


def price_chunks(panel: Panel, first: int = 0) -> Iterator[tuple[slice, np.ndarray, Prices]]:
    """Yield the rows, the columns and the Prices of each of the `chunks`."""
    for rows, columns in chunks(panel, first):
        yield rows, columns, chunk_prices(panel, rows, columns)


def chunk_prices(panel: Panel, rows: slice, columns: np.ndarray) -> Prices:
    """Return the Prices of one of the `chunks`, which begin up to 128 rows before it."""
    panel = panel[max(rows.start - _WARM_UP, 0) : rows.stop]
    bars = panel.bars.take(columns, axis=1)
    if (bars["factor"] != 1).any():
        bars["factor"][0] = 1  # so that the adjustment does not depend on where the panel begins
        derive_fields(bars, panel.clock, 1)
    factor, mark = bars["factor"].copy(), bars["mark"].copy()
    prices = (np.where(bars[name] > 0, bars[name], mark) * factor for name in ("open", "high", "low"))
    volume = np.where(bars["close"] > 0, bars["volume"], mark * 0) / factor
    return Prices(*(np.ascontiguousarray(values.T) for values in (*prices, mark * factor, volume)))


def prices_by_symbol(prices: Prices) -> Iterator[Prices]:
    return map(Prices, *prices)


def lagged(values: np.ndarray, bars: int = 1) -> np.ndarray:
    """Return the values lagged by `bars` along the last axis, with NaN at the start."""
    shifted = np.full(values.shape, np.nan)
    shifted[..., bars:] = values[..., :-bars]
    return shifted


def has_volume(panel: Panel) -> bool:
    volumes = panel.bars["volume"]
    return bool((volumes[-1:] >= 0).any() or (volumes >= 0).any())  # the last row nearly always settles it


def require_volume(panel: Panel) -> None:
    if not has_volume(panel) and (panel.bars["close"] > 0).any():
        raise InputError("The model reads volume, which this data lacks. Add it, or train a model on this data.")
