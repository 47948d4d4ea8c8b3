"""Exponential averages over a fixed number of bars, so that a value does not depend on where the data begins."""

from math import ceil, log, log1p
from typing import NamedTuple, Self

import numpy as np
from numba import njit

ROOM = 248  # bars that an indicator may fill, which leaves a few of the default `history` for its earlier values
# The weight that the bars before the window would have had: never more than the first, and no need for less.
_MOST_LOST, _NEGLIGIBLE = 1e-3, 1e-12


class Smoothing(NamedTuple):
    """An exponential average that begins, as TA-Lib's does, with the mean of `length` values, `window` bars back."""

    length: int
    weight: float  # of the newest value
    window: int

    @classmethod
    def within(cls, length: int, weight: float, room: int) -> Self:
        """Return the average whose window fills `room` bars, unless it needs more of them or has no use for so many."""
        if weight >= 1:
            return cls(length, weight, length)
        least, most = (length + ceil(log(lost) / log1p(-weight)) for lost in (_MOST_LOST, _NEGLIGIBLE))
        return cls(length, weight, min(max(room, least), most))

    @classmethod
    def exponential(cls, length: int, room: int) -> Self:
        return cls.within(length, 2 / (length + 1), room)

    @classmethod
    def wilder(cls, length: int, room: int) -> Self:
        return cls.within(length, 1 / length, room)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Return the average down each column of bars × symbols. Missing values are skipped."""
        return _smooth(np.array(values.T, float, order="C"), *self).T


@njit(cache=True)
def _smooth(series: np.ndarray, length: int, weight: float, window: int) -> np.ndarray:
    averages = np.full(series.shape, np.nan)
    for column in range(len(series)):
        values = series[column]
        count, average = 0, 0.0
        for row in range(len(values)):
            first = row  # until the window is full, each row goes on from the one before
            if row >= window:
                first, count, average = row + 1 - window, 0, 0.0
            for value in values[first : row + 1]:
                if not np.isnan(value):
                    count += 1
                    average += (value - average) * (weight if count > length else 1 / count)
            if count >= length:
                averages[column, row] = average
    return averages
