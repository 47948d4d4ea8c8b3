"""The exchange's reference price, which differs from the previous close only after a corporate action."""

from collections.abc import Iterable

_TICK = 0.01
# Shares that a company holds itself get no dividend, so the reference falls by a little less than is paid.
_TOLERANCE = 0.005


def explains(actions: Iterable[tuple[float, float]], close: float, reference: float) -> bool:
    """Return whether these dividends and splits, oldest first, turn a close into the next reference price."""
    for dividend, split in actions:
        close = (close - dividend) / split
    return abs(close - reference) <= _TICK + _TOLERANCE * reference
