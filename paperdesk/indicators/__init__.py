"""Technical indicators and coarser bars, whose values have the same bits in a replay and in the daemon.

Each function takes the `panel` of `features` or the `market` of `decide`, and returns arrays of bars × symbols. Those
of one series also take an array with a row for each bar. `interval` computes on closed bars of a longer interval.
"""

from .catalogue import (
    adx,
    atr,
    bollinger,
    crossed_above,
    ema,
    highest,
    lowest,
    macd,
    price,
    roc,
    rsi,
    sma,
    stochastic,
    volatility,
)
from .inputs import resample

__all__ = [
    "adx",
    "atr",
    "bollinger",
    "crossed_above",
    "ema",
    "highest",
    "lowest",
    "macd",
    "price",
    "resample",
    "roc",
    "rsi",
    "sma",
    "stochastic",
    "volatility",
]
