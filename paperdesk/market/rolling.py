"""Rolling statistics that depend on nothing outside their window.

A running sum is faster, but its last bits depend on where it began, and the daemon begins later than replay.
"""

import numpy as np

from ..compiling import cached_njit


def rolling_mean(values: np.ndarray, window: int) -> np.ndarray:
    """Return the rolling mean down each column, which is NaN until a window is full and while it holds a NaN."""
    return _moments(values, window, False)


def rolling_deviation(values: np.ndarray, window: int) -> np.ndarray:
    """Return each column's rolling sample standard deviation, which is NaN unless a window is full of numbers."""
    return _moments(values, window, True)


def rolling_max(values: np.ndarray, window: int) -> np.ndarray:
    """Return the rolling maximum down each column, which is NaN until a window is full and while it holds a NaN."""
    highest = np.array(values, float)
    covered = 1
    while covered < window:
        lag = min(covered, window - covered)
        highest[lag:] = np.maximum(highest[lag:], highest[:-lag])
        covered += lag
    highest[: window - 1] = np.nan
    return highest


def rolling_zscore(values: np.ndarray, window: int) -> np.ndarray:
    """Return how many standard deviations each value lies from its window's mean, or zero if the window is flat."""
    mean, deviation = rolling_mean(values, window), rolling_deviation(values, window)
    return (values - mean) / np.where(deviation <= 1e-12 * np.abs(mean), np.inf, deviation)


def _moments(values: np.ndarray, window: int, deviation: bool) -> np.ndarray:
    flat = np.array(values, float, order="C").ravel()
    return _slide(flat, len(flat) // max(len(values), 1), window, deviation).reshape(values.shape)


@cached_njit(nogil=True)
def _slide(flat: np.ndarray, width: int, window: int, deviation: bool) -> np.ndarray:
    """Return the rolling mean or deviation down each of the `width` columns of an array, flattened to vectorise."""
    result = np.full(len(flat), np.nan)
    for start in range((window - 1) * width, len(flat), 1024):
        size = min(1024, len(flat) - start)
        mean, squares = np.zeros(size), np.zeros(size)
        for lag in range(window):
            earlier = flat[start - lag * width :]
            for i in range(size):
                mean[i] += earlier[i]
        for i in range(size):
            mean[i] /= window
        for lag in range(window if deviation else 0):
            earlier = flat[start - lag * width :]
            for i in range(size):
                squares[i] += (earlier[i] - mean[i]) ** 2
        for i in range(size):
            result[start + i] = np.sqrt(squares[i] / (window - 1)) if deviation else mean[i]
    return result
