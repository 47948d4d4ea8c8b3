"""Transaction costs in a differentiable form, and the rules that decide which weight changes are worth trading."""

from typing import NamedTuple, Self

import numpy as np
import torch
from numba import njit
from torch import Tensor

from paperdesk import Panel
from paperdesk.broker.broker import Broker
from paperdesk.broker.instruments import instruments, smallest_purchases

_MAX_FEE_SHARE = 0.002  # the most of a trade's value that a minimum commission may take
_DECIMALS = 6  # far coarser than the last bits in which the daemon's sums may differ from replay's


class Costs(NamedTuple):
    """The cost rates, common to all symbols and bars, that the policy learns with. Results come from the broker."""

    buying: float  # as a share of the value traded
    selling: float
    least_fee: float = 0.0  # the minimum commission for one fill

    @classmethod
    def fees_of(cls, broker: Broker) -> Self:
        """Return the symbols' mean fees on the panel's last day, since the model will trade after it."""
        buying, selling, min_fee = broker.fee_rates()
        return cls(float(buying.mean()), float(selling.mean()), min_fee)

    def remainder(self, held: Tensor, wanted: Tensor, slippage: np.ndarray | float = 0.0) -> Tensor:
        """Return the share of equity left after rebalancing from the `held` weights to the `wanted`, cash first.

        `slippage` is each symbol's further cost rate. This is the transaction remainder factor of Jiang et al. Its
        equation is linear once it is known which assets are sold, so the value and its gradient are exact.
        """
        before, after = (weights.detach().flatten(0, -2).numpy() for weights in (held, wanted))
        slippages = np.full(held[..., 1:].shape, slippage, float).reshape(len(before), -1)
        rates = torch.from_numpy(_cost_rates(before, after, slippages, self.buying, self.selling)).view_as(held)
        return (1 - (rates * held).sum(-1)) / (1 - (rates * wanted).sum(-1))


@njit(cache=True)
def _cost_rates(held: np.ndarray, wanted: np.ndarray, slippage: np.ndarray, buy: float, sell: float) -> np.ndarray:
    """Return each asset's cost rate in a rebalance, positive if sold and negative if bought, by fixed-point search."""
    rates = np.zeros_like(held)
    for row in range(len(held)):
        remainder, previous = 1.0, 0.0
        while abs(remainder - previous) > 1e-10:
            lost_on_held = lost_on_wanted = 0.0
            for asset in range(1, held.shape[1]):
                is_sold = held[row, asset] > remainder * wanted[row, asset]
                rate = sell + slippage[row, asset - 1] if is_sold else 1 - 1 / (1 - buy - slippage[row, asset - 1])
                rates[row, asset] = rate
                lost_on_held += rate * held[row, asset]
                lost_on_wanted += rate * wanted[row, asset]
            # The remainder only falls toward its fixed point, and the minimum keeps rounding from cycling.
            previous, remainder = remainder, min(remainder, (1 - lost_on_held) / (1 - lost_on_wanted))
    return rates


def min_trade_values(panel: Panel, ready: np.ndarray, min_fee: float) -> np.ndarray:
    """Return the value of the smallest worthwhile trade for each bar and symbol.

    It is infinite without a bar, and for a member with too little history, since missing data is no reason to sell.
    """
    values = np.maximum(smallest_purchases(instruments(panel), panel.bars["mark"]), min_fee / _MAX_FEE_SHARE)
    has_left = ~panel.bars["member"] & (panel.bars["close"] > 0)  # what has left the universe is sold whatever its fee
    return np.where(ready, values, np.where(has_left, 0.0, np.inf))


def no_trade_band(min_trade: float, ready: np.ndarray) -> float:
    """Return the smallest weight change worth making: `min_trade` divided by the number of `ready` symbols."""
    return min_trade / max(int(ready.sum()), 1)


@njit(cache=True)
def rebalance(wanted: np.ndarray, held: np.ndarray, min_trades: np.ndarray, band: float) -> np.ndarray:
    """Return accounts × symbols of weights to order, or NaN where `wanted` is too near `held` to be worth a trade."""
    targets = np.full(held.shape, np.nan)
    for account in range(len(held)):
        now, asked = held[account], targets[account]
        floor = min_trades[account] * (1 - 1e-9)
        tradable = floor < np.inf
        investable, cash, purchases = 1 - now[~tradable].sum(), 1 - now.sum(), 0.0
        for symbol in np.flatnonzero(tradable):
            target = round(wanted[account, symbol] * investable, _DECIMALS)
            target = target if target > floor[symbol] / 2 else 0.0
            if abs(target - now[symbol]) >= max(floor[symbol], band if target else 0.0, 1e-9):
                asked[symbol] = target
                cash += max(now[symbol] - target, 0.0)
                purchases += max(target - now[symbol], 0.0)
        if purchases > cash:  # a skipped sale has left less cash than the purchases counted on
            for symbol in np.flatnonzero(asked > now):
                bought = (asked[symbol] - now[symbol]) * max(cash, 0.0) / purchases
                target = np.floor((now[symbol] + bought) * 10**_DECIMALS) / 10**_DECIMALS
                asked[symbol] = target if target - now[symbol] >= floor[symbol] else np.nan
    return targets
