"""How much of a wanted trade the market's rules and the account's means allow."""

import numpy as np

from ..market.bars import SHORT_SALE_TRIGGER, Record
from .codes import Reason
from .money import fees, fill_price, half_up, proceeds, tidy, whole_steps
from .records import BEIJING, CHINEXT, CN, STAR, US, compiled

_TICK = 100.0  # A-share prices per yuan
_SAME_PRICE = 1e-7


@compiled
def permit(
    account: Record,
    position: Record,
    bar: Record,
    rates: Record,
    most_volume: float,
    cash: float,
    equity: float,
    gross: float,
) -> None:
    """Set `planned` and `cut` from `wanted`. Cash, equity and gross exposure follow the trades before it."""
    wanted, held = position.wanted, position.quantity
    position.planned, position.cut = 0.0, _barred(account, position, bar, rates)
    if position.cut:
        return
    position.planned = abs(wanted)
    price = fill_price(account, wanted, bar.open)
    # Closing needs no means, so only what goes beyond it is limited by them.
    closing = abs(held) if held * wanted < 0 else 0.0
    gross_left = gross - closing * bar.open

    if wanted < 0 and account.market != US:
        _limit(position, held, Reason.NO_SHORTING)
        if account.market == CN:
            _limit(position, held - position.fresh, Reason.T_PLUS_1)
    if account.market == US:
        if wanted < 0 and (bar.fell or bar.open <= bar.reference * SHORT_SALE_TRIGGER):
            _limit(position, closing, Reason.SHORT_RESTRICTION)
        frequent = weekday_number(account.day) - account.day_trade_3 < 5
        if frequent and max(equity, 0.0) < rates.day_trading_equity:
            _limit(position, closing, Reason.DAY_TRADING)
    kept = (abs(held) - closing) * bar.open
    _limit(position, closing + _room(account.position_cap, equity, kept) / price, Reason.POSITION_CAP)
    _limit(position, closing + _room(account.gross_exposure, equity, gross_left) / price, Reason.GROSS_EXPOSURE)
    _limit(position, most_volume, Reason.VOLUME)
    if account.market == US:
        _limit(position, closing + _room(1 / rates.initial_margin, equity, gross_left) / price, Reason.MARGIN)
    if wanted > 0 and (account.market != US or account.unlevered):
        _limit(position, max(closing, _affordable(account, position, rates, price, cash)), Reason.CASH)

    size = in_lots(account, position, np.copysign(position.planned, wanted))
    if size < position.planned and not position.cut:
        position.cut = Reason.LOT_SIZE
    if 0 < size * price < position.min_notional * (1 - 1e-12):
        size = 0.0
        if position.cut in (Reason.NONE, Reason.LOT_SIZE):
            position.cut = Reason.MIN_NOTIONAL
    position.planned = np.copysign(size, wanted) + 0.0


@compiled
def in_lots(account: Record, position: Record, quantity: float) -> float:
    """The largest size up to that of `quantity` that may be traded."""
    size = tidy(abs(quantity))
    whole = whole_steps(size, position.step)
    whole = whole if whole >= position.min_buy else 0.0
    if quantity > 0 or account.market != CN:
        return whole
    # An odd remainder goes in one piece, alone or together with whole lots.
    held = position.quantity
    odd = held if held < position.min_buy else held % position.step
    return max(whole, odd + whole_steps(size - odd, position.step)) if 0 < odd <= size else whole


@compiled
def weekday_number(day: int) -> int:
    """Counts Mondays to Fridays, starting long enough ago that zero can stand for never."""
    weeks, weekday = divmod(day + 3 + 7 * 4_000, 7)
    return weeks * 5 + min(weekday, 4)


@compiled
def _limit(position: Record, most: float, reason: Reason) -> None:
    if tidy(most) < position.planned:
        position.planned, position.cut = max(tidy(most), 0.0), reason


@compiled
def _room(multiple: float, equity: float, used: float) -> float:
    return max(multiple * equity - used, 0.0) if multiple < np.inf else np.inf


@compiled
def _barred(account: Record, position: Record, bar: Record, rates: Record) -> Reason:
    if account.day >= position.delisted:
        return Reason.DELISTED
    if not bar.open > 0 or bar.volume <= 0:
        return Reason.SUSPENSION
    if account.market == CN and _locked(account.day, position, bar, rates, position.wanted > 0):
        return Reason.PRICE_LIMIT
    return Reason.NONE


@compiled
def _locked(day: int, position: Record, bar: Record, rates: Record, buying: bool) -> bool:
    """Whether the bar opens at the price limit that bars this side."""
    reference = half_up(bar.reference, _TICK)
    usual, special = _board_limits(position.board, rates)
    up = down = special if bar.is_st == 1 else usual
    if day <= position.unlimited_until:
        up = down = 0.0
    elif day == position.listed:
        up, down = rates.limit_first_day_up, rates.limit_first_day_down
    elif bar.is_st < 0 and bar.high == bar.low:
        # Without a flag, a one-price bar at the ST limit gives an ST stock away.
        st_limit = half_up(reference * (1 + special if buying else 1 - special), _TICK)
        if abs(bar.open - st_limit) < _SAME_PRICE:
            up = down = special
    ceiling = bar.limit_up if bar.limit_up > 0 else half_up(reference * (1 + up), _TICK) if up else np.inf
    floor = bar.limit_down if bar.limit_down > 0 else half_up(reference * (1 - down), _TICK) if down else 0.0
    if bar.high > ceiling + _SAME_PRICE or bar.low < floor - _SAME_PRICE:
        return False  # it traded outside the band, so it had none that day
    return bar.open >= ceiling - _SAME_PRICE if buying else bar.open <= floor + _SAME_PRICE


@compiled
def _board_limits(board: int, rates: Record) -> tuple[float, float]:
    """The usual price limit, and that of an ST stock."""
    if board == CHINEXT:
        return rates.limit_chinext, rates.limit_chinext_st
    if board == STAR:
        return rates.limit_star, rates.limit_star
    if board == BEIJING:
        return rates.limit_beijing, rates.limit_beijing
    return rates.limit_main, rates.limit_main_st


@compiled
def _affordable(account: Record, position: Record, rates: Record, price: float, cash: float) -> float:
    """The planned purchase if cash covers its whole steps with their fees, or else the most that it does."""
    step = position.step
    if _covered(account, rates, whole_steps(position.planned, step), price, cash):
        return position.planned
    # Fees have minimums and are rounded one by one, so search instead of solving.
    fits, too_many = 0, int(min(position.planned / step + 1, 2.0**53))
    while too_many - fits > 1:
        middle = (fits + too_many) // 2
        if _covered(account, rates, tidy(middle * step), price, cash):
            fits = middle
        else:
            too_many = middle
    return tidy(fits * step)


@compiled
def _covered(account: Record, rates: Record, size: float, price: float, cash: float) -> bool:
    return size == 0 or cash + proceeds(account, size, price, fees(account, rates, size, price)) >= 0
