"""Turns waiting requests into trades, which are sized at the previous close and fill at this bar's open.

Each position's record carries the working values: the `wanted` quantity, the `planned` part of it that is allowed,
the reason for any `cut`, and whether the request `ends` with this bar. Legs are requests that must fill `together`.
"""

import numpy as np

from ..market.bars import Record, Records
from .accounting import add_money, change_position, post_refusal, post_trade, round_quantity
from .costs import add_to_daily_impact, cash_change, execution_price, fees, proceeds, received_quantity, with_slippage
from .dtypes import Book, compiled
from .enums import Reason, RequestKind
from .holding_costs import add_lot, dividend_tax, post_borrow_fee, sell_lots
from .order_checks import check_order, in_lots, pays_in_cash, rejection_reason, valuation_price, weekday_number


@compiled
def fill_requests(book: Book, active: np.ndarray, row: Records, before: Records, rates: Records) -> None:
    """Plan the trades for all of an account's waiting requests, sales and covers first, and then execute them."""
    account, positions = book.account, book.positions
    gross = 0.0
    refused = False
    for slot in active:
        position = positions[slot]
        if position.quantity or position.request or position.forced:
            bar = row[position.column]
            set_close(account, position, bar, before[position.column])
            if position.close > 0:
                gross += abs(position.quantity) * position.close * (1 - position.written_down)
            if position.request or position.forced:
                refused |= _size_request(book, position, bar, rates[position.board])

    _plan_trades(book, active, row, rates, gross)
    if account.together:
        _hold_legs_together(positions, refused)
    for reducing in (True, False):
        for slot in active:
            position = positions[slot]
            if position.wanted and _reduces(position) == reducing:
                _execute_plan(book, slot, row[position.column], rates[position.board])


@compiled
def set_close(account: Record, position: Record, bar: Record, previous: Record) -> None:
    """Set the `close` at which a position and its trades count in this bar."""
    # On a panel's first row, `previous` is that row itself, whose close is still to come.
    close = previous.mark / bar.split if account.row else np.nan
    if close > 0 or not position.quantity:  # a change of ticker has set it for shares that have no close yet
        position.close = close


@compiled
def _reduces(position: Record) -> bool:
    return position.wanted * position.quantity < 0


@compiled
def _size_request(book: Book, position: Record, bar: Record, rates: Record) -> bool:
    """Set a position's `wanted` trade. Return True if a forced close or a halt refused the agent's request."""
    account = book.account
    refused = False
    position.planned = 0.0
    position.wanted = _requested_quantity(account, position, bar, rates) if position.request else 0.0
    if position.forced or account.halted:
        # To ask for the closing that is under way is no conflict, and must not strand the other legs.
        closes = position.forced != 0 and abs(position.quantity + position.wanted) < min(position.step, 1.0)
        if position.wanted and not closes:
            position.cut = position.forced or account.halted
            refused = True
            post_refusal(book, position)
        position.request = RequestKind.NONE
        position.wanted = -position.quantity if position.forced else 0.0
    if position.wanted:
        position.cut = rejection_reason(account, position, bar, rates)
    else:
        _drop_request(position)
    return refused


@compiled
def _requested_quantity(account: Record, position: Record, bar: Record, rates: Record) -> float:
    """Return the signed quantity that would meet the position's request."""
    held, close = position.quantity, position.close
    if position.request == RequestKind.ORDER:
        return round_quantity(position.amount)
    if position.request == RequestKind.POSITION or not position.amount:
        return round_quantity(position.amount - held)
    if not close > 0:
        return np.sign(position.amount)  # it cannot be sized yet, so it waits as suspended
    target = position.amount * max(account.equity, 0.0) / close
    kept = max(held, 0.0)
    if target > kept:  # a purchase leaves room for its own costs
        slippage = with_slippage(account, position, bar, target - kept, close).price / close
        target = kept + (target - kept) / (slippage * (1 + rates.commission + rates.stamp_buy + rates.transfer))
    # A weight is met to the nearest lot short of it. Only a first purchase that is too small is a refusal.
    size = in_lots(position, target - held)
    return np.copysign(size, target - held) if size or held else round_quantity(target)


@compiled
def _plan_trades(book: Book, active: np.ndarray, row: Records, rates: Records, gross: float) -> None:
    """Set how much of each wanted trade the rules and the cash allow, and whether its request ends with this bar."""
    account, cash = book.account, book.account.cash
    leg_share = _share_of_all_legs(book, active, row) if account.together else 1.0
    sale_waits = False
    for reducing in (True, False):
        cash_share = 1.0 if reducing else _share_that_cash_covers(book, active, row, rates, cash)
        for slot in active:
            position = book.positions[slot]
            if not position.wanted or _reduces(position) != reducing:
                continue
            bar, board_rates = row[position.column], rates[position.board]
            if not position.cut:
                is_sliced = leg_share < 1 and position.request
                max_volume = leg_share * abs(position.wanted) if is_sliced else volume_cap(account, bar)
                check_order(account, position, bar, board_rates, max_volume, cash_share, cash, gross)
            planned = position.planned
            if planned:
                tax = dividend_tax(book, slot, -planned, board_rates)
                cash = add_money(cash, cash_change(account, position, bar, board_rates, planned) - tax, account.scale)
                gross += added_exposure(position) * valuation_price(position, bar)
            position.ends = _is_final(position)
            if reducing:
                sale_waits |= not position.ends
            elif _is_weight_cut_for_cash(position) and not sale_waits:
                position.ends = True  # no more cash is coming, and a second try would only trade the day's drift


@compiled
def added_exposure(position: Record) -> float:
    """Return the quantity that the planned trade opens, less the quantity that it closes net of any write-down."""
    size = abs(position.planned)
    closed = min(size, abs(position.quantity)) if _reduces(position) else 0.0
    return size - closed - closed * (1 - position.written_down)


@compiled
def volume_cap(account: Record, bar: Record) -> float:
    return account.volume_cap * bar.volume if bar.volume >= 0 else np.inf


@compiled
def _share_of_all_legs(book: Book, active: np.ndarray, row: Records) -> float:
    """Return the largest fraction, up to 1, of all requested trades that fits each one's cap on the bar's volume."""
    share = 1.0
    for slot in active:
        position = book.positions[slot]
        bar = row[position.column]
        if position.request and position.wanted and bar.volume > 0:
            share = min(share, volume_cap(book.account, bar) / abs(position.wanted))
    return share


@compiled
def _share_that_cash_covers(book: Book, active: np.ndarray, row: Records, rates: Records, cash: float) -> float:
    """Return the fraction, up to 1, of all purchases for target weights that `cash` covers, or 1 if it may borrow."""
    account = book.account
    if not pays_in_cash(account):
        return 1.0
    needed = 0.0
    for slot in active:
        position = book.positions[slot]
        if position.wanted > 0 and position.request == RequestKind.WEIGHT and not (_reduces(position) or position.cut):
            bar = row[position.column]
            size = min(position.wanted, volume_cap(account, bar))
            needed -= cash_change(account, position, bar, rates[position.board], size)
    return max(cash, 0.0) / needed if needed > max(cash, 0.0) else 1.0


@compiled
def _is_final(position: Record) -> bool:
    """True if a request ends with this bar: an order always does, and a target does once waiting cannot help it."""
    reached = position.cut in (Reason.NONE, Reason.LOT_SIZE, Reason.MIN_NOTIONAL)
    blocked = position.cut in (Reason.NO_SHORTING, Reason.DELISTED, Reason.POSITION_CAP, Reason.GROSS_EXPOSURE)
    return position.request == RequestKind.ORDER or reached or blocked


@compiled
def _is_weight_cut_for_cash(position: Record) -> bool:
    return position.request == RequestKind.WEIGHT and position.cut == Reason.CASH and position.planned != 0


@compiled
def _leg_fills(position: Record) -> bool:
    is_whole = position.cut in (Reason.NONE, Reason.LOT_SIZE, Reason.VOLUME)
    return (position.planned != 0 and is_whole) or _is_weight_cut_for_cash(position)


@compiled
def _hold_legs_together(positions: Records, refused: bool) -> None:
    """Cancel this bar's requested trades if one of them cannot fill, and end all the requests if that one ends."""
    failed = ends = refused
    for position in positions:
        if position.request and not _leg_fills(position):
            failed = True
            ends |= position.ends
    if not failed:
        return
    for position in positions:
        if position.request:
            if _leg_fills(position):
                position.cut = Reason.OTHER_LEG
            position.planned = 0.0
            position.ends = ends or position.request == RequestKind.ORDER


@compiled
def _execute_plan(book: Book, slot: int, bar: Record, rates: Record) -> None:
    position = book.positions[slot]
    if position.planned:
        trade(book, slot, bar, rates)
    elif position.cut != position.refused:  # a standing target's refusal is noted once, not every bar
        post_refusal(book, position)
    position.refused = 0 if position.planned else position.cut
    if position.ends:
        _drop_request(position)
    position.wanted = 0.0


@compiled
def _drop_request(position: Record) -> None:
    position.request, position.amount = RequestKind.NONE, 0.0
    position.forced, position.refused = Reason.NONE, Reason.NONE


@compiled
def trade(book: Book, slot: int, bar: Record, rates: Record) -> None:
    account, position = book.account, book.positions[slot]
    quantity, held = position.planned, position.quantity
    execution = execution_price(account, position, bar, quantity)
    price = execution.price
    value = abs(quantity) * execution.quoted
    spread, impact = value * execution.spread, value * execution.impact
    fee = fees(account, position, rates, quantity, price)
    post_trade(book, position, price, fee, proceeds(account, quantity, price, fee), spread, impact)
    add_to_daily_impact(position, quantity, value)
    position.bar_volume += abs(quantity)
    account.fills += 1
    account.fees = add_money(account.fees, fee, account.scale)
    account.slippage += quantity * (price - execution.quoted)
    account.spread += spread
    account.impact += impact
    account.turnover += abs(quantity) * price / account.equity if account.equity > 0 else 0.0

    opened = change_position(position, received_quantity(account, position, rates, quantity), price)
    if held * quantity < 0:
        sell_lots(book, slot, abs(quantity) - opened, rates)
        post_borrow_fee(book, position)
        if account.lends_on_margin and position.fresh:
            account.day_trade_3, account.day_trade_2 = account.day_trade_2, account.day_trade_1
            account.day_trade_1 = weekday_number(account.day)
            position.fresh = 0.0
    if opened:
        add_lot(book, slot, opened)
        position.fresh += opened
