"""ISTG's `equal` portfolio, which is its source's rule: hold the day's best stocks in equal parts."""

import math

import numpy as np

from .params import IstgParams
from .states import AccountArrays
from .tradability import Tradability

DEFAULT_TOP = 10
_DEFAULT_BREADTH, _DEFAULT_BUFFER, _DEFAULT_PARTICIPATION = 0.2, 0.01, 0.1
_TOP_UP_BELOW, _TRIM_ABOVE, _MIN_ORDER = 0.75, 1.5, 0.1  # of a full position
_SURE_PROCEEDS = 0.98  # the share of a sale's value that is left after its costs and a lower open


def most_holdings(top: int, breadth: float, stocks: Tradability) -> int:
    """Return how many stocks may be held: `top`, but no more than the share `breadth` of the day's universe."""
    return max(min(top, math.ceil(breadth * stocks.member.sum())), 1)


def rebalance(
    params: IstgParams, scores: np.ndarray, balances: AccountArrays, stocks: Tradability, cost: float, floor: float
) -> dict[int, float]:
    """Return the new weight, by column, of each position that must change for the account to hold the best stocks.

    A score is the gain from buying, after `cost`. Cash is kept rather than a stock that is not above `floor`.
    """
    places = most_holdings(params.top or DEFAULT_TOP, params.breadth or _DEFAULT_BREADTH, stocks)
    full = min(1 / places, params.max_weight or 1.0)
    buffer = _DEFAULT_BUFFER if params.buffer is None else params.buffer
    equity = max(balances.equity[0], 1e-9)
    held = balances.quantity > 0
    weights = np.nan_to_num(balances.quantity * stocks.close) / equity
    stuck = held & ((stocks.traded == 0) | (stocks.member & np.isnan(scores)))  # missing data is no reason to sell
    max_order = np.minimum((params.max_participation or _DEFAULT_PARTICIPATION) * stocks.traded / equity, full)
    min_order = np.maximum(np.maximum(stocks.smallest, params.smallest or 0.0) / equity, _MIN_ORDER * full)
    buyable = stocks.buyable & (max_order >= min_order)

    # What is held has paid for its purchase, and saves the cost of a sale.
    worthwhile = scores + 2 * cost * held > floor
    candidates = np.flatnonzero(worthwhile & stocks.member & ~stuck & (held | buyable))
    ranked = candidates[np.argsort(-(scores + buffer * held)[candidates], kind="stable")]
    chosen = ranked[: max(places - stuck.sum(), 0)]

    changes = dict.fromkeys(np.setdiff1d(np.flatnonzero(held & ~stuck), chosen).tolist(), 0.0)
    changes |= dict.fromkeys(chosen[weights[chosen] > _TRIM_ABOVE * full].tolist(), full)
    cash = balances.cash[0] / equity + _SURE_PROCEEDS * sum(weights[n] - weight for n, weight in changes.items())
    for column in chosen[buyable[chosen] & (weights[chosen] < _TOP_UP_BELOW * full)].tolist():
        size = min(full - weights[column], max_order[column], cash)
        if size >= min_order[column]:
            changes[column] = round(float(weights[column] + size), 6)
            cash -= size
    return changes
