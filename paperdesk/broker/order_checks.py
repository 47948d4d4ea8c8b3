"""The checks that cut an order down to what the market's rules, the risk limits and the account's cash allow."""

import numpy as np

from ..market.bars import SHORT_SALE_TRIGGER, Record
from .accounting import half_up, round_down, round_quantity, round_to_increment, round_up
from .costs import cash_change, execution_price
from .dtypes import compiled
from .enums import Reason, RequestKind

_SAME_PRICE = 1e-7
# Rounding to a tick moves a cheap stock's limit by up to this share of its price, which adjustment then hides.
_ADJUSTED_TOLERANCE = 0.003
# A day at one price counts as locked between these shares of the way to a limit. The usual limit has no upper one.
_MIN_LOCKED_MOVE, _MAX_LOCKED_MOVE = 0.9 - 1e-9, 1.15 + 1e-9


@compiled
def check_order(
    account: Record,
    position: Record,
    bar: Record,
    rates: Record,
    max_volume: float,
    cash_share: float,
    cash: float,
    gross: float,
) -> None:
    """Set a position's `planned` trade to the allowed part of the `wanted` one, and `cut` to the reason for less.

    `cash` and the `gross` value of all positions are as the bar's earlier trades leave them. `cash_share` is the
    affordable fraction of the purchases for target weights.
    """
    wanted, held = position.wanted, position.quantity
    position.planned = abs(wanted)
    # Closing a position needs no cash or margin, so those limit only the part of a trade that goes beyond it.
    closing = abs(held) if held * wanted < 0 else 0.0
    close = valuation_price(position, bar)
    gross_left = gross - closing * close * (1 - position.written_down)

    if wanted < 0 and not account.allows_shorts:
        _cut_to(position, held, Reason.NO_SHORTING)
    if wanted < 0 and position.settles_next_day:
        _cut_to(position, held - position.fresh, Reason.T_PLUS_1)
    has_fallen = bar.fell or bar.open <= bar.reference * SHORT_SALE_TRIGGER
    if wanted < 0 and account.restricts_shorts_after_fall and has_fallen:
        _cut_to(position, closing, Reason.SHORT_RESTRICTION)
    if max(account.equity, 0.0) < rates.day_trading_equity and weekday_number(account.day) - account.day_trade_3 < 5:
        _cut_to(position, closing, Reason.DAY_TRADING)
    kept = (abs(held) - closing) * close
    _cut_to(position, closing + _headroom(account, account.position_cap, kept) / close, Reason.POSITION_CAP)
    _cut_to(position, closing + _headroom(account, account.gross_exposure, gross_left) / close, Reason.GROSS_EXPOSURE)
    _cut_to(position, max_volume, Reason.VOLUME)
    if account.lends_on_margin and position.planned > closing:
        price = execution_price(account, position, bar, wanted).price
        _cut_to(position, closing + _headroom(account, 1 / rates.initial_margin, gross_left) / price, Reason.MARGIN)
    if wanted > 0 and pays_in_cash(account):
        if cash_share < 1 and position.request == RequestKind.WEIGHT:
            # Rounding up keeps a small shortfall from costing every purchase a whole lot.
            pro_rata = np.ceil(round_quantity(cash_share * wanted) / position.step) * position.step
            _cut_to(position, max(pro_rata, position.min_buy), Reason.CASH)
        _cut_to(position, max(closing, _affordable(account, position, bar, rates, cash)), Reason.CASH)

    size = in_lots(position, np.copysign(position.planned, wanted))
    if size < position.planned and not position.cut:
        position.cut = Reason.LOT_SIZE
    if size != closing and 0 < size * bar.open < position.min_notional * (1 - 1e-12):
        size = 0.0
        if position.cut in (Reason.NONE, Reason.LOT_SIZE):
            position.cut = Reason.MIN_NOTIONAL
    position.planned = np.copysign(size, wanted) + 0.0


@compiled
def rejection_reason(account: Record, position: Record, bar: Record, rates: Record) -> Reason:
    """Return the reason why this bar can fill none of the wanted trade, or NONE."""
    if account.day >= position.delisted:
        return Reason.DELISTED
    reason = untradable_reason(bar, 1 if position.wanted > 0 else -1)
    is_unsized = position.request == RequestKind.WEIGHT and position.amount and not position.close > 0
    if is_unsized and reason != Reason.MISPRINT:
        return Reason.SUSPENSION
    if reason != Reason.NONE:
        return reason
    if position.has_price_limit and is_locked(account, position, bar, rates, position.wanted > 0):
        return Reason.PRICE_LIMIT
    return Reason.NONE


@compiled
def untradable_reason(bar: Record, side: int) -> Reason:
    """Return the reason why this bar is no trade for a buyer (1) or a seller (-1), or NONE."""
    if bar.wild_open and (bar.wild_open * side < 0 or np.isnan(bar.open)):
        return Reason.MISPRINT
    if not bar.open > 0 or bar.volume <= 0:
        return Reason.SUSPENSION
    return Reason.STALE_PRICE if bar.stale or bar.stale_open else Reason.NONE


@compiled
def pays_in_cash(account: Record) -> bool:
    return account.unlevered or not account.lends_on_margin


@compiled
def valuation_price(position: Record, bar: Record) -> float:
    """Return the price at which a trade counts toward exposure: the last close, or the open if there is none."""
    return position.close if position.close > 0 else bar.open


@compiled
def in_lots(position: Record, quantity: float) -> float:
    """Return the largest unsigned size, up to that of a signed `quantity`, that the symbol's lot rules allow."""
    size, held = round_quantity(abs(quantity)), position.quantity
    whole = round_to_increment(size, position.step)
    whole = whole if whole >= position.min_buy else 0.0
    if held * quantity >= 0:
        return whole
    if size >= abs(held):
        return max(whole, abs(held))
    if not position.sells_odd_lots:
        return whole
    # An odd remainder goes in one piece, alone or together with whole lots.
    odd = held if held < position.min_buy else held % position.step
    return max(whole, odd + round_to_increment(size - odd, position.step)) if 0 < odd <= size else whole


@compiled
def weekday_number(day: int) -> int:
    """Return a day's number in a count of Mondays to Fridays, which starts so long ago that zero can mean never."""
    weeks, weekday = divmod(day + 3 + 7 * 4_000, 7)
    return weeks * 5 + min(weekday, 4)


@compiled
def _cut_to(position: Record, limit: float, reason: Reason) -> None:
    if limit < position.planned and round_quantity(limit) < position.planned:
        position.planned = max(round_quantity(limit), 0.0)
        position.cut = reason


@compiled
def _headroom(account: Record, multiple: float, used: float) -> float:
    """Return how much value can be added to `used` before it reaches `multiple` times equity, or 0 if it has."""
    return max(multiple * account.equity - used, 0.0) if multiple < np.inf else np.inf


@compiled
def _affordable(account: Record, position: Record, bar: Record, rates: Record, cash: float) -> float:
    step = position.step
    too_much = round_to_increment(position.planned, step)
    if not too_much or cash + cash_change(account, position, bar, rates, too_much) >= 0:
        return position.planned
    # Fees have minimums and are rounded one by one, so search instead of solving.
    # The search is over quantities, since a cheap coin can have more steps than an integer holds.
    fits = 0.0
    while True:
        middle = round_to_increment(max((fits + too_much) / 2, fits + step), step)
        if not fits < middle < too_much:
            return fits
        if cash + cash_change(account, position, bar, rates, middle) >= 0:
            fits = middle
        else:
            too_much = middle


@compiled
def is_locked(account: Record, position: Record, bar: Record, rates: Record, buying: bool) -> bool:
    """Return whether the bar opens at the upper daily price limit for a buyer, or at the lower one for a seller.

    This test copes with adjusted or rounded prices, and it alone decides fills. Factor scoring and SARL's labels
    screen whole arrays with rougher tests of their own.
    """
    day = account.day
    side = 1.0 if buying else -1.0
    all_day = bar.one_price and account.has_daily_bars
    reference, floor, ceiling, tolerance = _band(account, position, bar, rates)
    is_new_listing = day <= position.unlimited_until or day == position.first_day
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
def lies_outside_band(account: Record, position: Record, bar: Record, rates: Record, price: float) -> int:
    """Return 1 for a price above the day's upper limit, -1 for one below the lower limit, and otherwise 0."""
    _, floor, ceiling, tolerance = _band(account, position, bar, rates)
    tolerance = tolerance if tolerance > 0 else position.tick  # it is NaN on a symbol's first day
    if not price or max(bar.high - ceiling, floor - bar.low) > position.tick + tolerance:
        return 0
    return 1 if price > ceiling + _SAME_PRICE else -1 if price < floor - _SAME_PRICE else 0


@compiled
def _band(account: Record, position: Record, bar: Record, rates: Record) -> tuple[float, float, float, float]:
    """Return the day's reference price, its lower and upper limit, and the tolerance for comparing the bar to them."""
    reference = half_up(bar.reference, np.rint(1 / position.tick))
    ticks = bar.open / position.tick
    # Adjusted prices may have been rounded to ticks again, so a bar that stands still gets the tolerance too.
    is_inexact = abs(ticks - np.rint(ticks)) > 1e-4 or bar.one_price
    tolerance = _SAME_PRICE + (position.tick + _ADJUSTED_TOLERANCE * reference if is_inexact else 0.0)

    up = down = rates.st_limit if bar.is_st == 1 else rates.limit
    if account.day <= position.unlimited_until:
        up = down = 0.0
    elif account.day == position.first_day:
        up, down = rates.limit_first_day_up, rates.limit_first_day_down
    ceiling = _limit_price(position, reference, up) if up else np.inf
    floor = _limit_price(position, reference, -down) if down else -np.inf
    ceiling = bar.limit_up if bar.limit_up > 0 else ceiling
    floor = bar.limit_down if bar.limit_down > 0 else floor
    return reference, floor, ceiling, tolerance


@compiled
def _limit_price(position: Record, reference: float, change: float) -> float:
    """Return the limit price that lies a signed fraction `change` away from the reference price, in whole ticks."""
    price, scale = reference * (1 + change), np.rint(1 / position.tick)
    if not position.limit_rounds_inward:
        return half_up(price, scale)
    return round_down(price, scale) if change > 0 else round_up(price, scale)
