"""Which stocks can be ranked and traded on a bar, and what they return afterwards."""

import numpy as np

from .panel import Panel
from .venues import VENUES

YEAR_OF_BARS = 250
_FIRST_WEEK = 5  # a stock whose first bar is within this many sessions of the start counts as already listed
_LOCKING_MOVE = 0.04  # the narrowest price limit is 5%, less rounding


def tradable(panel: Panel, rows: np.ndarray) -> np.ndarray:
    """Return a rows × symbols mask of members not suspended, flagged ST, stuck at a price limit or under a year old."""
    close, high, low, reference, member, is_st = (
        panel.bars[name][rows] for name in ("close", "high", "low", "reference", "member", "is_st")
    )
    locked = VENUES[panel.market].has_price_limits & (high == low) & (abs(close / reference - 1) > _LOCKING_MOVE)
    return member & (close > 0) & (is_st != 1) & ~locked & _seasoned(panel, rows)


def _seasoned(panel: Panel, rows: np.ndarray) -> np.ndarray:
    """Return a rows × symbols mask of the stocks that have been listed for at least a year.

    Without a listing date, a stock is new for a year from its first bar, unless the data began with it.
    """
    listed = np.array([security.listed for security in panel.securities], float)
    by_date = panel.clock["day"][rows, None] - listed >= 365
    if not np.isnan(listed).any():
        return by_date
    # A mark outlasts a suspension, so an old stock does not look new in a window that begins during one.
    first_rows = (panel.bars["mark"] > 0).argmax(axis=0)
    days = panel.clock["day"]
    sessions = np.cumsum(np.diff(days, prepend=days[0]) > 0)
    by_bars = (sessions[first_rows] < _FIRST_WEEK) | (sessions[rows, None] - sessions[first_rows] >= YEAR_OF_BARS)
    return np.where(np.isnan(listed), by_bars, by_date)


def forward_returns(panel: Panel, rows: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Return rows × symbols of adjusted returns from each close in `rows` to that in `later`, NaN past the panel's end.

    A stock that is suspended by then counts at its last close, since leaving it out would take hindsight.
    """
    return returns_between(panel.bars["mark"], panel.bars["factor"], rows, later)


def returns_between(marks: np.ndarray, factors: np.ndarray, rows: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Return the `forward_returns` of some bars, given their marks and their adjustment factors."""
    ends = later.clip(max=len(marks) - 1)
    returns = marks[ends] / marks[rows] * (factors[ends] / factors[rows]) - 1
    return np.where((later < len(marks))[:, None], returns.round(12), np.nan)


def month_starts(panel: Panel, rows: np.ndarray) -> np.ndarray:
    """Return a mask of the `rows` that are the first of their calendar month."""
    months = panel.clock["day"].astype("datetime64[D]").astype("datetime64[M]")
    return (rows == 0) | (months[rows] != months[rows - 1])
