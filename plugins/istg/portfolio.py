"""One account holding the day's best stocks."""

import math

import numpy as np

from .params import IstgParams
from .single_stock import AccountArrays
from .tradability import Tradability

_TOP_UP_BELOW, _TRIM_ABOVE, _SMALLEST_ORDER = 0.75, 1.5, 0.1  # of a full position
_SURE_PROCEEDS = 0.98  # a sale's costs, and a lower open


def rebalance(
    params: IstgParams,
    scores: np.ndarray,
    members: np.ndarray,
    books: AccountArrays,
    quotes: Tradability,
    cost: float,
    floor: float,
) -> dict[int, float]:
    """New weights by column, for the positions that must change.

    A score is the gain from buying, after `cost`. Cash is kept rather than a stock that is not above `floor`.
    """
    slots = max(min(params.top, math.ceil(params.breadth * members.sum())), 1)
    full, equity, held = min(1 / slots, params.position_cap), max(books.equity[0], 1e-9), books.quantity > 0
    weights = np.nan_to_num(books.quantity * quotes.close) / equity
    # Missing data is no reason to sell.
    stuck = held & ((quotes.traded == 0) | (members & np.isnan(scores)))
    largest_order = np.minimum(params.order_cap * quotes.traded / equity, full)
    buyable = quotes.buyable & (largest_order >= np.maximum(quotes.smallest / equity, _SMALLEST_ORDER * full))

    # What is held has paid for its purchase, and saves the cost of a sale.
    worthwhile = scores + 2 * cost * held > floor
    rivals = np.flatnonzero(worthwhile & members & ~stuck & (held | buyable))
    ranked = rivals[np.argsort(-(scores + params.buffer * held)[rivals], kind="stable")]
    chosen = ranked[: max(slots - stuck.sum(), 0)]

    changes = dict.fromkeys(np.setdiff1d(np.flatnonzero(held & ~stuck), chosen).tolist(), 0.0)
    changes |= dict.fromkeys(chosen[weights[chosen] > _TRIM_ABOVE * full].tolist(), full)
    cash = books.cash[0] / equity + _SURE_PROCEEDS * sum(weights[n] - weight for n, weight in changes.items())
    for column in chosen[buyable[chosen] & (weights[chosen] < _TOP_UP_BELOW * full)].tolist():
        size = min(full - weights[column], largest_order[column], cash)
        if size >= max(quotes.smallest[column] / equity, _SMALLEST_ORDER * full):
            changes[column], cash = round(float(weights[column] + size), 6), cash - size
    return changes
