"""How much of a wanted trade the market's rules and the account's means allow."""

import numpy as np

from ..market.bars import SHORT_SALE_TRIGGER, Record
from .accounting import round_quantity, whole_steps
from .costs import cash_change, execution_price
from .dtypes import compiled
from .enums import Reason, RequestKind
from .price_limits import is_locked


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
    """Set `planned` to as much of `wanted` as is allowed, and `cut` to the reason why that is less.

    `cash` and the `gross` value of all positions follow the trades before this one. `cash_share` is the share of
    the weights' purchases that cash covers.
    """
    wanted, held = position.wanted, position.quantity
    position.planned = abs(wanted)
    # Closing needs no means, so only what goes beyond it is limited by them.
    closing = abs(held) if held * wanted < 0 else 0.0
    close = valuation_price(position, bar)
    gross_left = gross - closing * close * (1 - position.written_down)

    if wanted < 0 and not account.allows_shorts:
        _limit(position, held, Reason.NO_SHORTING)
    if wanted < 0 and position.settles_next_day:
        _limit(position, held - position.fresh, Reason.T_PLUS_1)
    has_fallen = bar.fell or bar.open <= bar.reference * SHORT_SALE_TRIGGER
    if wanted < 0 and account.restricts_shorts_after_fall and has_fallen:
        _limit(position, closing, Reason.SHORT_RESTRICTION)
    if max(account.equity, 0.0) < rates.day_trading_equity and weekday_number(account.day) - account.day_trade_3 < 5:
        _limit(position, closing, Reason.DAY_TRADING)
    kept = (abs(held) - closing) * close
    _limit(position, closing + _room(account, account.position_cap, kept) / close, Reason.POSITION_CAP)
    _limit(position, closing + _room(account, account.gross_exposure, gross_left) / close, Reason.GROSS_EXPOSURE)
    _limit(position, max_volume, Reason.VOLUME)
    if account.lends_on_margin and position.planned > closing:
        price = execution_price(account, position, bar, wanted).price
        _limit(position, closing + _room(account, 1 / rates.initial_margin, gross_left) / price, Reason.MARGIN)
    if wanted > 0 and pays_in_cash(account):
        if cash_share < 1 and position.request == RequestKind.WEIGHT:
            # Rounding up keeps a small shortfall from costing every purchase a whole lot.
            own_share = np.ceil(round_quantity(cash_share * wanted) / position.step) * position.step
            _limit(position, max(own_share, position.min_buy), Reason.CASH)
        _limit(position, max(closing, _affordable(account, position, bar, rates, cash)), Reason.CASH)

    size = in_lots(position, np.copysign(position.planned, wanted))
    if size < position.planned and not position.cut:
        position.cut = Reason.LOT_SIZE
    if size != closing and 0 < size * bar.open < position.min_notional * (1 - 1e-12):
        size = 0.0
        if position.cut in (Reason.NONE, Reason.LOT_SIZE):
            position.cut = Reason.MIN_NOTIONAL
    position.planned = np.copysign(size, wanted) + 0.0


@compiled
def rejection(account: Record, position: Record, bar: Record, rates: Record) -> Reason:
    """Return the reason why this bar can fill none of the wanted trade, or NONE."""
    if account.day >= position.delisted:
        return Reason.DELISTED
    if bar.wild_open and (bar.wild_open * position.wanted < 0 or np.isnan(bar.open)):
        return Reason.MISPRINT
    is_unsized = position.request == RequestKind.WEIGHT and position.amount and not position.close > 0
    if not bar.open > 0 or bar.volume <= 0 or is_unsized:
        return Reason.SUSPENSION
    if bar.stale or bar.stale_open:
        return Reason.STALE_PRICE
    if position.has_price_limit and is_locked(account, position, bar, rates, position.wanted > 0):
        return Reason.PRICE_LIMIT
    return Reason.NONE


@compiled
def pays_in_cash(account: Record) -> bool:
    return account.unlevered or not account.lends_on_margin


@compiled
def valuation_price(position: Record, bar: Record) -> float:
    """Return the price at which a trade counts toward exposure: the last close, or the open if there is none."""
    return position.close if position.close > 0 else bar.open


@compiled
def in_lots(position: Record, quantity: float) -> float:
    """Return the largest size up to that of the signed `quantity` that may be traded."""
    size, held = round_quantity(abs(quantity)), position.quantity
    whole = whole_steps(size, position.step)
    whole = whole if whole >= position.min_buy else 0.0
    if held * quantity >= 0:
        return whole
    if size >= abs(held):
        return max(whole, abs(held))
    if not position.sells_odd_lots:
        return whole
    # An odd remainder goes in one piece, alone or together with whole lots.
    odd = held if held < position.min_buy else held % position.step
    return max(whole, odd + whole_steps(size - odd, position.step)) if 0 < odd <= size else whole


@compiled
def weekday_number(day: int) -> int:
    """Count Mondays to Fridays, starting long enough ago that zero can stand for never."""
    weeks, weekday = divmod(day + 3 + 7 * 4_000, 7)
    return weeks * 5 + min(weekday, 4)


@compiled
def _limit(position: Record, limit: float, reason: Reason) -> None:
    if limit < position.planned and round_quantity(limit) < position.planned:
        position.planned, position.cut = max(round_quantity(limit), 0.0), reason


@compiled
def _room(account: Record, multiple: float, used: float) -> float:
    """Return how much value can be added to `used` before it reaches a multiple of equity."""
    return max(multiple * account.equity - used, 0.0) if multiple < np.inf else np.inf


@compiled
def _affordable(account: Record, position: Record, bar: Record, rates: Record, cash: float) -> float:
    """Return the planned purchase if cash covers its whole steps with their costs, or else the most that it does."""
    step = position.step
    too_much = whole_steps(position.planned, step)
    if not too_much or cash + cash_change(account, position, bar, rates, too_much) >= 0:
        return position.planned
    # Fees have minimums and are rounded one by one, so search instead of solving.
    # The search is over quantities, since a cheap coin can have more steps than an integer holds.
    fits = 0.0
    while True:
        middle = whole_steps(max((fits + too_much) / 2, fits + step), step)
        if not fits < middle < too_much:
            return fits
        if cash + cash_change(account, position, bar, rates, middle) >= 0:
            fits = middle
        else:
            too_much = middle
