import numpy as np


def extremes(values: np.ndarray, most: int) -> np.ndarray:
    """About `most` indices to plot a long curve by. They keep its ends, and each stretch's peak and trough."""
    if len(values) <= most:
        return np.arange(len(values))
    size = -(-2 * len(values) // most)
    stretches = np.pad(values, (0, -len(values) % size), "edge").reshape(-1, size)
    starts = np.arange(len(stretches)) * size
    return np.unique([0, *(starts + stretches.argmin(1)), *(starts + stretches.argmax(1)), len(values) - 1])
