"""Reading the broker's journal."""

import numpy as np
from numpy.typing import ArrayLike

from ..market.venues import VENUES, Market


def position_changes(quantities: ArrayLike, prices: ArrayLike, fees: ArrayLike, market: Market) -> np.ndarray:
    """Return how much each journal entry changed its position, after any fee that was taken in the coin bought."""
    changes, fees = np.array(quantities, float), np.asarray(fees, float)
    if VENUES[market].takes_fee_in_kind:
        in_kind = (changes > 0) & (fees > 0)
        changes[in_kind] -= fees[in_kind] / np.asarray(prices, float)[in_kind]
    return changes
