"""The test of whether a bar is locked at its daily price limit, which also copes with adjusted or rounded prices.

It alone decides fills. Factor scoring and SARL's labels screen whole arrays with rougher tests of their own.
"""

import numpy as np

from ..market.bars import Record
from .accounting import half_up, round_down, round_up
from .dtypes import compiled

_SAME_PRICE = 1e-7
# Rounding to a tick moves a cheap stock's limit by up to this share of its price, which adjustment then hides.
_ADJUSTED_TOLERANCE = 0.003
# A day at one price counts as locked between these shares of the way to a limit. The usual limit has no upper one.
_MIN_LOCKED_MOVE, _MAX_LOCKED_MOVE = 0.9 - 1e-9, 1.15 + 1e-9


@compiled
def is_locked(account: Record, position: Record, bar: Record, rates: Record, buying: bool) -> bool:
    """True if the bar opens at the upper limit for a buyer, or at the lower limit for a seller."""
    day = account.day
    side = 1.0 if buying else -1.0
    all_day = bar.one_price and account.has_daily_bars
    reference = half_up(bar.reference, np.rint(1 / position.tick))
    ticks = bar.open / position.tick
    # Adjusted prices may have been rounded to ticks again, so a bar that stands still gets the tolerance too.
    is_inexact = abs(ticks - np.rint(ticks)) > 1e-4 or bar.one_price
    tolerance = _SAME_PRICE + (position.tick + _ADJUSTED_TOLERANCE * reference if is_inexact else 0.0)

    up = down = rates.st_limit if bar.is_st == 1 else rates.limit
    is_new_listing = day <= position.unlimited_until or day == position.first_day
    if day <= position.unlimited_until:
        up = down = 0.0
    elif day == position.first_day:
        up, down = rates.limit_first_day_up, rates.limit_first_day_down
    ceiling = _limit_price(position, reference, up) if up else np.inf
    floor = _limit_price(position, reference, -down) if down else -np.inf
    ceiling = bar.limit_up if bar.limit_up > 0 else ceiling
    floor = bar.limit_down if bar.limit_down > 0 else floor
    limit = ceiling if buying else floor

    move = bar.open - reference
    if all_day and move / (limit - reference) >= _MIN_LOCKED_MOVE:
        return True
    has_stated_limit = (bar.limit_up if buying else bar.limit_down) > 0
    if bar.is_st < 0 and bar.high == bar.low and rates.st_limit and not (is_new_listing or has_stated_limit):
        # Where the data has no ST (special treatment) flag, a one-price bar at the ST limit reveals an ST stock.
        st_limit = _limit_price(position, reference, side * rates.st_limit)
        if all_day:
            if _MIN_LOCKED_MOVE <= move / (st_limit - reference) <= _MAX_LOCKED_MOVE:
                return True
        elif abs(bar.open - st_limit) <= tolerance:
            return True
    if max(bar.high - ceiling, floor - bar.low) > position.tick + tolerance:
        return False  # it traded outside the band, so it had none that day
    return side * (bar.open - limit) >= -tolerance


@compiled
def _limit_price(position: Record, reference: float, change: float) -> float:
    """Return the limit price that lies a signed fraction `change` away from the reference price, in whole ticks."""
    price, scale = reference * (1 + change), np.rint(1 / position.tick)
    if not position.limit_rounds_inward:
        return half_up(price, scale)
    return round_down(price, scale) if change > 0 else round_up(price, scale)
