"""The prices of waiting orders: their ticks, their trailing, and where a bar reaches them.

A `direction` is 1 for upward and -1 for downward. An order's `side` is 1 to buy and -1 to sell.
"""

import numpy as np

from ..market.bars import Record
from .costs import with_slippage
from .dtypes import compiled

_SAME_PRICE = 1e-9  # as a share of the price
_FINEST_TICK, _FINEST_TICK_BELOW_ONE = 1e-8, 1e-12  # for a coin whose tick is not known
# A high or low is wild if it lies this many daily volatilities beyond both open and close, kept between two shares.
_WILD_DAILY, _WILD_INTRADAY = (8.0, 0.12, 0.2), (2.0, 0.04, 0.2)


@compiled
def is_beyond(price: float, level: float, direction: int) -> bool:
    return direction * (price - level) > _SAME_PRICE * level


@compiled
def on_tick(position: Record, price: float, direction: int) -> float:
    """Return the next price in this direction that is whole ticks, or 0 if that is not positive."""
    scale = 1 / ((position.tick or _FINEST_TICK) if price >= 1 else (position.tick_below_one or _FINEST_TICK_BELOW_ONE))
    if abs(scale - np.rint(scale)) < 1e-9 * scale:
        scale = np.rint(scale)
    ticks = price * scale
    whole = np.rint(ticks)
    if abs(ticks - whole) > min(1e-7 * ticks, 0.01):  # a price that has been a 32-bit float is off by less
        whole = np.ceil(ticks) if direction > 0 else np.floor(ticks)
    return whole / scale if whole > 0 else 0.0


@compiled
def trail_from(order: Record, position: Record, price: float) -> None:
    """Move a trailing order's stop to its distance from this price, if that tightens it."""
    if order.trail or order.trail_amount:
        level = on_tick(position, price + order.side * (price * order.trail + order.trail_amount), order.side)
        if level and (not order.stop or order.side * (level - order.stop) < 0):
            order.stop = level


@compiled
def sound_extreme(account: Record, bar: Record, direction: int) -> float:
    """Return the bar's high or low, or the nearer of its open and close if it lies too far from both to be trusted."""
    extreme, body = (bar.high, max(bar.open, bar.close)) if direction > 0 else (bar.low, min(bar.open, bar.close))
    multiple, least, most = _WILD_DAILY if account.has_daily_bars else _WILD_INTRADAY
    gap = max(np.fmin(multiple * np.float64(bar.volatility), most), least)
    return body if abs(extreme - body) > gap * body else extreme


@compiled
def trades_through(account: Record, order: Record, position: Record, bar: Record, size: float, price: float) -> bool:
    """Return whether a trade at `price` beats an order's limit even after the estimated spread and impact.

    A print at the bid is no offer to a buyer, so without those costs a bid-ask bounce would fill both sides.
    """
    if not is_beyond(price, order.limit, -order.side):
        return False
    execution = with_slippage(account, position, bar, order.side * size, price)
    return is_beyond(price * (1 + order.side * (execution.spread + execution.impact)), order.limit, -order.side)


@compiled
def find_price(account: Record, order: Record, position: Record, bar: Record, size: float) -> bool:
    """Set the `price` before costs at which this bar fills an order, or 0. Return whether the bar acts on it at all.

    This also sets whether that is `at_open`, and whether the order `rests` at its limit until the price comes to it.
    """
    price, order.at_open, order.rests = order.start or bar.open, not order.start, False
    order.best = sound_extreme(account, bar, -order.side)
    triggers = (order.stop or order.trail or order.trail_amount) and not order.triggered
    if triggers:
        if not order.stop or is_beyond(bar.high if order.side > 0 else bar.low, order.stop, -order.side):
            return False
        if is_beyond(price, order.stop, -order.side):  # only the close is known to come after the trigger
            price, order.at_open, order.best = order.stop, False, bar.close
    if order.limit and not trades_through(account, order, position, bar, size, price):
        order.rests = trades_through(account, order, position, bar, size, order.best)
        price, order.at_open = order.limit if order.rests else 0.0, False
    order.price = price
    return bool(triggers) or price > 0
