"""The price of a fill, with its spread and market impact, and the fees on it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..market.bars import Record
from ..market.venues import VENUES, Market
from .accounting import add_money, half_up, round_quantity, round_up
from .dtypes import compiled
from .terms import MAX_SLIPPAGE


class Execution(NamedTuple):
    """A fill's price, the `quoted` price before costs, and the half spread and impact as fractions of the latter."""

    price: float
    quoted: float
    spread: float
    impact: float


@compiled
def execution_price(account: Record, position: Record, bar: Record, quantity: float) -> Execution:
    """Return the Execution of a signed quantity at this bar's open. Every fill takes its price from here."""
    execution = with_slippage(account, position, bar, quantity, bar.open)
    if position.limit and quantity * (execution.price - position.limit) > 0:
        return Execution(position.limit, bar.open, 0.0, 0.0)
    return execution


@compiled
def with_slippage(account: Record, position: Record, bar: Record, quantity: float, price: float) -> Execution:
    """Return the execution of a signed quantity at `price`, worsened by spread and impact or by the fixed slippage."""
    spread = impact = 0.0
    if account.spread_multiplier:
        tick = position.tick if price >= 1 else position.tick_below_one
        half_spread = np.fmax(np.float64(bar.half_spread), tick / (2 * price))
        spread = min(account.spread_multiplier * half_spread, MAX_SLIPPAGE)
    if account.impact_coefficient and bar.daily_value > 0:
        earlier = position.bought_today if quantity > 0 else position.sold_today
        participation = _root_of_slice(earlier, abs(quantity) * price) / np.sqrt(np.float64(bar.daily_value))
        impact = min(account.impact_coefficient * bar.volatility * participation, MAX_SLIPPAGE - spread)
    slippage = min(account.fixed_slippage, MAX_SLIPPAGE) + spread + impact
    return Execution(price * (1 + slippage if quantity > 0 else 1 - slippage), price, spread, impact)


@compiled
def _root_of_slice(earlier: float, value: float) -> float:
    """Return the square root of a trade's `value`, increased after `earlier` trades so that parts cost as the whole.

    That is ((earlier + value)^1.5 - earlier^1.5) / value, in a form that keeps its digits for a small slice.
    """
    if not earlier:
        return np.sqrt(value)
    before, after = np.sqrt(earlier), np.sqrt(earlier + value)
    return (after * after + after * before + before * before) / (after + before)


@compiled
def add_to_daily_impact(position: Record, quantity: float, value: float) -> None:
    """Add a trade's value to the day's total for its side, and take it off the other side, whose impact it undoes."""
    if quantity > 0:
        position.bought_today += value
        position.sold_today = max(position.sold_today - value, 0.0)
    else:
        position.sold_today += value
        position.bought_today = max(position.bought_today - value, 0.0)


@compiled
def taker_rate(position: Record, rates: Record) -> float:
    """Return the exchange's taker fee rate: the user's own, or else the symbol's, or else the market's."""
    return rates.taker if rates.taker_overrides or np.isnan(position.taker_fee) else position.taker_fee


@compiled
def fees(account: Record, position: Record, rates: Record, quantity: float, price: float) -> float:
    """Return the sum of a fill's fees, each rounded separately. Fees that the market lacks have a rate of zero."""
    value, scale = abs(quantity) * price, account.scale
    total = half_up(max(value * rates.commission, rates.min_commission), scale)
    total += half_up(value * (rates.stamp_buy if quantity > 0 else rates.stamp_sell), scale)
    total += half_up(value * rates.transfer, scale)
    total += half_up(value * taker_rate(position, rates), scale)
    if quantity < 0:
        total += round_up(value * rates.sec_per_million / 1e6, scale)
        total += round_up(min(-quantity * rates.taf_per_share, rates.taf_cap), scale)
    return add_money(0.0, total, scale)


@compiled
def _pays_fee_in_kind(account: Record, quantity: float) -> bool:
    return account.takes_fee_in_kind and quantity > 0


@compiled
def received_quantity(account: Record, position: Record, rates: Record, quantity: float) -> float:
    """Return the change in the position from a fill. Crypto exchanges take a purchase's fee out of the coins bought."""
    if _pays_fee_in_kind(account, quantity):
        return round_quantity(quantity * (1 - taker_rate(position, rates)))
    return quantity


@compiled
def proceeds(account: Record, quantity: float, price: float, fee: float) -> float:
    """Return the change in cash from a fill: its value, less the fee unless that is taken in the coin bought."""
    cash_fee = 0.0 if _pays_fee_in_kind(account, quantity) else fee
    return add_money(half_up(-quantity * price, account.scale), -cash_fee, account.scale)


@compiled
def cash_change(account: Record, position: Record, bar: Record, rates: Record, quantity: float) -> float:
    """Return what filling a signed quantity in this bar would add to cash, after all its costs."""
    price = execution_price(account, position, bar, quantity).price
    return proceeds(account, quantity, price, fees(account, position, rates, quantity, price))


def position_changes(quantities: ArrayLike, prices: ArrayLike, fees: ArrayLike, market: Market) -> np.ndarray:
    """Return how much each journal entry changed its position, after any fee that was taken in the coin bought."""
    changes, fees = np.array(quantities, float), np.asarray(fees, float)
    if VENUES[market].takes_fee_in_kind:
        in_kind = (changes > 0) & (fees > 0)
        changes[in_kind] -= fees[in_kind] / np.asarray(prices, float)[in_kind]
    return changes
