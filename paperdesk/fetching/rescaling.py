"""Recognising a source that has adjusted its past prices for a corporate action."""

from fractions import Fraction

import numpy as np

_ROUNDING = 0.005  # of a ratio between two prices that were each rounded to the tick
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
    plain = float(Fraction(last).limit_denominator(10) if last > 1 else 1 / Fraction(1 / last).limit_denominator(10))
    return plain if plain != 1 and abs(plain / last - 1) < _ROUNDING else last
