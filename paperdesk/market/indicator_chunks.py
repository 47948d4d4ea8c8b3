"""Prices for recursive indicators, cut so that replay and the daemon compute the same bits.

An exponential average never quite forgets where it began, and the daemon's window begins later than a replay.
So both begin again at fixed times, each time with the same run-up of earlier bars.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from .bars import derive_fields
from .panel import Panel

_RUN_UP, _LONGEST = 128, 256  # bars
STRETCH_HISTORY = _RUN_UP + _LONGEST


class Prices(NamedTuple):
    """Symbols × bars, or one symbol's bars. Where there was no bar, the last close stands, with no volume."""

    open: np.ndarray
    high: np.ndarray
    low: np.ndarray
    close: np.ndarray
    volume: np.ndarray  # adjusted like the prices, so that their product is the value traded


def stretches(panel: Panel, first: int = 0) -> Iterator[tuple[slice, Prices]]:
    """The rows of each stretch that reaches `first`, and prices that end with them, adjusted to their first bar."""
    numbers = panel.clock["time"] // (panel.interval * _LONGEST)
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(panel)]):
        if stop <= first:
            continue
        part = panel[max(start - _RUN_UP, 0) : stop]
        bars = part.bars
        if (bars["factor"] != 1).any():
            bars = bars.view(np.uint8).copy().view(bars.dtype)
            bars["factor"][0] = 1
            derive_fields(bars, part.clock, 1)
        factor, mark = bars["factor"].T.copy(), bars["mark"].T
        prices = (np.where(bars[name].T > 0, bars[name].T, mark) * factor for name in ("open", "high", "low", "close"))
        volume = np.where(bars["close"].T > 0, bars["volume"].T, mark * 0) / factor
        yield slice(start, stop), Prices(*map(np.ascontiguousarray, (*prices, volume)))


def each_symbol(prices: Prices) -> Iterator[tuple[int, Prices]]:
    """Those that have begun to trade."""
    for column in np.flatnonzero(prices.close[:, -1] > 0).tolist():
        yield column, Prices(*(values[column] for values in prices))


def earlier(values: np.ndarray, bars: int = 1) -> np.ndarray:
    """What each value was some bars before, along the last axis."""
    shifted = np.full(values.shape, np.nan)
    shifted[..., bars:] = values[..., :-bars]
    return shifted


def has_volume(panel: Panel) -> bool:
    return bool((panel.bars["volume"] >= 0).any())


def require_volume(panel: Panel) -> None:
    if (panel.bars["close"] > 0).any() and not has_volume(panel):
        raise InputError("The model reads volume, which this data lacks. Add it, or train a model on this data.")
