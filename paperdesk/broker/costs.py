"""The price of a fill, and its fees."""

from typing import NamedTuple

import numpy as np

from ..market.bars import Record
from .accounting import half_up, plus, round_up
from .dtypes import compiled

_MAX_SLIPPAGE = 0.5  # so that a sale's price stays positive


class Execution(NamedTuple):
    """Holds a fill's price, and the half spread and impact in it, each as a share of the price without costs."""

    price: float
    spread: float
    impact: float


@compiled
def execution_price(account: Record, position: Record, bar: Record, quantity: float) -> Execution:
    """Return the price at which a signed quantity fills in this bar. Every fill takes its price from here."""
    return with_slippage(account, position, bar, quantity, bar.open)


@compiled
def with_slippage(account: Record, position: Record, bar: Record, quantity: float, price: float) -> Execution:
    """Move a price against a signed quantity, by half the spread and the impact or by the fixed cost."""
    spread = impact = 0.0
    if account.spread_multiplier:
        tick = position.tick if price >= 1 else position.tick_below_one
        half_spread = np.fmax(np.float64(bar.half_spread), tick / (2 * price))
        spread = min(account.spread_multiplier * half_spread, _MAX_SLIPPAGE)
    if account.impact_coefficient and bar.daily_value > 0:
        earlier = position.bought_today if quantity > 0 else position.sold_today
        participation = _root_of_slice(earlier, abs(quantity) * price) / np.sqrt(np.float64(bar.daily_value))
        impact = min(account.impact_coefficient * bar.volatility * participation, _MAX_SLIPPAGE - spread)
    slippage = min(account.fixed_slippage, _MAX_SLIPPAGE) + spread + impact
    return Execution(price * (1 + slippage if quantity > 0 else 1 - slippage), spread, impact)


@compiled
def _root_of_slice(earlier: float, value: float) -> float:
    """Return the square root of `value`, raised so that the slices of an order together pay what the whole would.

    That is ((earlier + value)^1.5 - earlier^1.5) / value, in a form that keeps its digits for a small slice.
    """
    if not earlier:
        return np.sqrt(value)
    before, after = np.sqrt(earlier), np.sqrt(earlier + value)
    return (after * after + after * before + before * before) / (after + before)


@compiled
def record_flow(position: Record, quantity: float, value: float) -> None:
    """Add a trade to today's flow on its side, and take it off the other side, whose impact it undoes."""
    if quantity > 0:
        position.bought_today += value
        position.sold_today = max(position.sold_today - value, 0.0)
    else:
        position.sold_today += value
        position.bought_today = max(position.bought_today - value, 0.0)


@compiled
def taker_rate(position: Record, rates: Record) -> float:
    return rates.taker if rates.taker_overrides or np.isnan(position.taker_fee) else position.taker_fee


@compiled
def fees(account: Record, position: Record, rates: Record, quantity: float, price: float) -> float:
    """Return the sum of a fill's fees, each rounded by itself. Those of other markets have a rate of zero."""
    value, scale = abs(quantity) * price, account.scale
    total = half_up(max(value * rates.commission, rates.min_commission), scale)
    total += half_up(value * (rates.stamp_buy if quantity > 0 else rates.stamp_sell), scale)
    total += half_up(value * rates.transfer, scale)
    total += half_up(value * taker_rate(position, rates), scale)
    if quantity < 0:
        total += round_up(value * rates.sec_per_million / 1e6, scale)
        total += round_up(min(-quantity * rates.taf_per_share, rates.taf_cap), scale)
    return plus(0.0, total, scale)


@compiled
def proceeds(account: Record, quantity: float, price: float, fee: float) -> float:
    """Return what a fill adds to cash, which a fee that is taken in kind does not touch."""
    in_kind = account.takes_fee_in_kind and quantity > 0
    return plus(half_up(-quantity * price, account.scale), 0.0 if in_kind else -fee, account.scale)


@compiled
def cash_change(account: Record, position: Record, bar: Record, rates: Record, quantity: float) -> float:
    """Return what filling a signed quantity in this bar would add to cash, after all its costs."""
    price = execution_price(account, position, bar, quantity).price
    return proceeds(account, quantity, price, fees(account, position, rates, quantity, price))
