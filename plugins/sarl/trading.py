"""The rules that decide which of the policy's changes of weight are worth trading."""

import numpy as np
from numba import njit

from paperdesk import Panel
from paperdesk.broker.instruments import instruments, smallest_purchases

from .costs import Costs
from .features import PolicyInputs

_MAX_FEE_SHARE = 0.002  # the most of a trade's value that a minimum commission may take
_DECIMALS = 6  # far coarser than the last bits in which the daemon's sums may differ from replay's
_USUAL_TRADE = 0.25  # of an equal weight
_MAX_WIDTH = 30.0
_TOLERANCE = 1e-12


def min_trade_values(panel: Panel, ready: np.ndarray, min_fee: float) -> np.ndarray:
    """Return the value of the smallest worthwhile trade for each bar and symbol.

    It is infinite without a bar, and for a member with too little history, since missing data is no reason to sell.
    """
    values = np.maximum(smallest_purchases(instruments(panel), panel.bars["mark"]), min_fee / _MAX_FEE_SHARE)
    has_left = ~panel.bars["member"] & (panel.bars["close"] > 0)  # what has left the universe is sold whatever its fee
    return np.where(ready, values, np.where(has_left, 0.0, np.inf))


def min_weight_change(min_trade: float, ready: np.ndarray) -> float:
    """Return the smallest weight change worth making: `min_trade` divided by the number of `ready` symbols."""
    return min_trade / max(int(ready.sum()), 1)


def band_ratios(inputs: PolicyInputs[np.ndarray], costs: Costs, band: float, signal_band: float) -> np.ndarray:
    """Return bars × symbols of the factor by which a weight may be off its aim without a trade: its no-trade band.

    Its logarithm has a part for drift, which grows with the cube root of the symbol's cost (Whalley and Wilmott, 1997),
    and a part for the signal, whose edge must exceed the cost itself.
    """
    sizes = _USUAL_TRADE / np.maximum(inputs.ready.sum(axis=1, keepdims=True), 1)
    rates = (costs.buying + costs.selling) / 2 + inputs.spread.astype(float) + inputs.impact * np.sqrt(sizes)
    return np.exp(np.minimum(band * np.cbrt(rates) + signal_band * rates, _MAX_WIDTH))


@njit(cache=True)
def within_bands(aims: np.ndarray, held: np.ndarray, ratios: np.ndarray, total: float, weights: np.ndarray) -> None:
    """Fill `weights` with what is `held`, each moved no further than to the edge of its band around its aim.

    What `aims` leaves of `total` is the aim for cash, which has no band. All aims are scaled by one factor, found by
    bisection, so that the sales pay for the purchases. The result has the best expected return after costs, less a
    penalty on its relative entropy.
    """
    cash, high = total, 1.0
    for symbol in range(len(aims)):
        cash, high = cash - aims[symbol], max(high, ratios[symbol])
    low = 1 / high
    while True:
        scale = np.sqrt(low * high)
        filled = scale * max(cash, 0.0)
        for symbol in range(len(aims)):
            aim = scale * aims[symbol]
            weights[symbol] = min(max(held[symbol], aim / ratios[symbol]), aim * ratios[symbol])
            filled += weights[symbol]
        if not (high - low > _TOLERANCE * high and abs(filled - total) > _TOLERANCE):
            return
        low, high = (low, scale) if filled > total else (scale, high)


@njit(cache=True)
def follow(aims: np.ndarray, relatives: np.ndarray, ratios: np.ndarray, weights: np.ndarray) -> None:
    """Fill bars × symbols of `weights` with those of an account that starts in cash and follows `aims` within bands.

    `relatives` holds the change of prices between each bar's trade and the one before.
    """
    held = np.zeros(aims.shape[1])
    for row in range(len(aims)):
        equity = 1.0
        for symbol in range(len(held)):
            equity += held[symbol] * (relatives[row, symbol] - 1)
        for symbol in range(len(held)):
            held[symbol] *= relatives[row, symbol] / equity
        within_bands(aims[row], held, ratios[row], 1.0, weights[row])
        for symbol in range(len(held)):
            held[symbol] = weights[row, symbol]


@njit(cache=True)
def rebalance(
    wanted: np.ndarray, held: np.ndarray, ratios: np.ndarray, min_trades: np.ndarray, min_change: float
) -> np.ndarray:
    """Return accounts × symbols of weights to order, or NaN where `wanted` is too near `held` to be worth a trade."""
    targets = np.full(held.shape, np.nan)
    for account in range(len(held)):
        now, asked = held[account], targets[account]
        floor = min_trades[account] * (1 - 1e-9)
        tradable = floor < np.inf
        investable, cash, purchases = 1 - now[~tradable].sum(), 1 - now.sum(), 0.0
        weights = np.empty(len(now))
        within_bands(wanted[account] * investable, now * tradable, ratios, investable, weights)
        for symbol in np.flatnonzero(tradable & (weights != now)):
            target = round(weights[symbol], _DECIMALS)
            target = target if target > floor[symbol] / 2 else 0.0
            if abs(target - now[symbol]) >= max(floor[symbol], min_change if target else 0.0, 1e-9):
                asked[symbol] = target
                cash += max(now[symbol] - target, 0.0)
                purchases += max(target - now[symbol], 0.0)
        if purchases > cash:  # a skipped sale has left less cash than the purchases counted on
            for symbol in np.flatnonzero(asked > now):
                bought = (asked[symbol] - now[symbol]) * max(cash, 0.0) / purchases
                target = np.floor((now[symbol] + bought) * 10**_DECIMALS) / 10**_DECIMALS
                asked[symbol] = target if target - now[symbol] >= floor[symbol] else np.nan
    return targets
