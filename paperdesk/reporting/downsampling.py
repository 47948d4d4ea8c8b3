"""Choosing the points by which a long curve is plotted, on a page or in the terminal."""

import numpy as np


def downsample_minmax(values: np.ndarray, max_points: int) -> np.ndarray:
    """Return about `max_points` indices to plot a curve by: its ends, and each bucket's minimum and maximum."""
    if len(values) <= max_points:
        return np.arange(len(values))
    size = -(-2 * len(values) // max_points)
    buckets = np.pad(values, (0, -len(values) % size), "edge").reshape(-1, size)
    starts = np.arange(len(buckets)) * size
    return np.unique([0, *(starts + buckets.argmin(1)), *(starts + buckets.argmax(1)), len(values) - 1])
