"""Recognising a source that has adjusted its past prices for a corporate action."""

from fractions import Fraction

import numpy as np

MIN_INFERRED_SPLIT = 1.2  # a smaller rescaling may be for a dividend
_ROUNDING = 0.005  # of a ratio between two prices that were each rounded to the tick
_MAX_DENOMINATOR = 10
_MIN_CHANGE = 1e-4
_MAX_DISAGREEMENT = 0.02


def rescaling(recorded: np.ndarray, offered: np.ndarray) -> float:
    """Return the ratio by which a source has divided prices that are on record, or 1 if it has not.

    The arrays hold the same bars, oldest first. The last two must agree, since one alone may be a correction.
    """
    if len(recorded) < 2:
        return 1.0
    before, last = (recorded[-2:] / offered[-2:]).tolist()
    change = abs(last - 1)
    if not (change > _MIN_CHANGE and abs(before / last - 1) < min(change / 5, _MAX_DISAGREEMENT)):
        return 1.0
    return split_ratio(last, _MAX_DENOMINATOR, _ROUNDING) or last


def split_ratio(ratio: float, max_denominator: int, tolerance: float) -> float | None:
    """Return the ratio of a split, such as 3:2 or 1:10, that lies within `tolerance` of this one, or None."""
    nearest = Fraction(max(ratio, 1 / ratio)).limit_denominator(max_denominator)
    split = float(nearest if ratio > 1 else 1 / nearest)
    return split if split != 1 and abs(ratio / split - 1) < tolerance else None
