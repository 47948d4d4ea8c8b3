"""From the weights that the network wants to the trades that are worth making."""

import numpy as np
from numba import njit

from paperdesk import Panel
from paperdesk.broker.instruments import smallest_purchases

_DEAREST_FEE = 0.002  # the most of a trade's value that a minimum commission may take
_DECIMALS = 6  # far coarser than the last bits in which the daemon's sums may differ from replay's


def least_trades(panel: Panel, ready: np.ndarray, least_fee: float) -> np.ndarray:
    """The value of the smallest sensible trade at each bar. It is infinite where a position must be left alone.

    That is so without a bar, and for a member that cannot be judged yet: missing data is no reason to sell.
    """
    bars = panel.bars
    least = np.maximum(smallest_purchases(panel), least_fee / _DEAREST_FEE)
    has_left = ~bars["member"] & (bars["close"] > 0)  # what has left the universe is sold whatever its fee
    return np.where(ready, least, np.where(has_left, 0.0, np.inf))


def band_of(min_trade: float, ready: np.ndarray) -> float:
    """The smallest change of a weight that is worth making. Symbols that have yet to join must have no say in it."""
    return min_trade / max(int(ready.sum()), 1)


@njit(cache=True)
def rebalance(wanted: np.ndarray, held: np.ndarray, least: np.ndarray, band: float) -> np.ndarray:
    """The weights to ask for, or NaN for no trade. The arrays are accounts × symbols, in shares of equity."""
    targets = np.full(held.shape, np.nan)
    for account in range(len(held)):
        now, floor, asked = held[account], least[account] * (1 - 1e-9), targets[account]
        free = floor < np.inf
        room, cash, purchases = 1 - now[~free].sum(), 1 - now.sum(), 0.0
        for symbol in np.flatnonzero(free):
            target = round(wanted[account, symbol] * room, _DECIMALS)
            target = target if target > floor[symbol] / 2 else 0.0
            if abs(target - now[symbol]) >= max(floor[symbol], band if target else 0.0, 1e-9):
                asked[symbol] = target
                cash, purchases = cash + max(now[symbol] - target, 0.0), purchases + max(target - now[symbol], 0.0)
        if purchases > cash:  # a skipped sale has left less than was counted on
            for symbol in np.flatnonzero(asked > now):
                bought = (asked[symbol] - now[symbol]) * max(cash, 0.0) / purchases
                target = np.floor((now[symbol] + bought) * 10**_DECIMALS) / 10**_DECIMALS
                asked[symbol] = target if target - now[symbol] >= floor[symbol] else np.nan
    return targets
