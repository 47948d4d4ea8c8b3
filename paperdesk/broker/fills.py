"""Turning waiting requests into trades at a bar's open."""

import numpy as np

from ..market.bars import Record, Records
from .codes import Reason, Request
from .dividend_tax import add_lot, dividend_tax, sell_lots
from .money import carried_price, fees, fill_price, move, plus, post_borrow_fee, post_trade, proceeds, tidy
from .permits import in_lots, permit, weekday_number
from .records import CRYPTO, US, Book, compiled


@compiled
def fill_requests(book: Book, row: Records, before: Records, rates: Record) -> None:
    """Plan every trade, sales and covers first, and then make them."""
    account, positions = book.account, book.positions
    equity, gross = account.cash, 0.0
    for position in positions:
        equity += position.receivable
        if position.quantity:
            price = _open_value(position, row, before)
            equity, gross = equity + position.quantity * price, gross + abs(position.quantity) * price
    refused = False
    for position in positions:
        if position.request or position.forced:
            refused |= _want(book, position, _open_value(position, row, before), rates, equity)

    _plan(book, row, rates, equity, gross)
    if account.together:
        _hold_legs_together(positions, refused)
    for reducing in (True, False):
        for slot, position in enumerate(positions):
            if position.wanted and (position.wanted * position.quantity < 0) == reducing:
                _settle(book, slot, row[position.column], rates, equity)


@compiled
def _open_value(position: Record, row: Records, before: Records) -> float:
    """The open, or the last close if there is none. This bar's close is still to come."""
    bar = row[position.column]
    if bar.open > 0 and not bar.volume <= 0:
        return bar.open
    return carried_price(position.column, row, before)


@compiled
def _want(book: Book, position: Record, price: float, rates: Record, equity: float) -> bool:
    """Set `wanted`. Return True if the agent was refused, because the broker is closing or has halted."""
    account, refused = book.account, False
    position.planned = 0.0
    position.wanted = _requested(account, position, price, rates, equity) if position.request else 0.0
    if position.forced or account.halted:
        # To ask for the closing that is under way is no conflict, and must not strand the other legs.
        closes = position.forced != 0 and abs(position.quantity + position.wanted) < min(position.step, 1.0)
        if position.wanted and not closes:
            position.cut, refused = position.forced or account.halted, True
            post_trade(book, position, 0.0, 0.0, 0.0)
        position.request, position.wanted = Request.NONE, -position.quantity if position.forced else 0.0
    if not position.wanted:
        _drop_request(position)
    return refused


@compiled
def _requested(account: Record, position: Record, price: float, rates: Record, equity: float) -> float:
    held = position.quantity
    if position.request == Request.ORDER:
        return tidy(position.amount)
    if position.request == Request.POSITION:
        return tidy(position.amount - held)
    if not price > 0:
        return np.sign(position.amount)  # never priced yet, so it waits as suspended
    target, kept = position.amount * max(equity, 0.0) / price, max(held, 0.0)
    if target > kept:  # a purchase leaves room for its own costs
        costs = (1 + account.slip) * (1 + rates.commission + rates.stamp_buy + rates.transfer)
        target = kept + (target - kept) / costs
    # A weight is met to the nearest lot short of it. Only a first purchase that is too small is a refusal.
    size = in_lots(account, position, target - held)
    return np.copysign(size, target - held) if size or held else tidy(target)


@compiled
def _plan(book: Book, row: Records, rates: Record, equity: float, gross: float) -> None:
    account, cash = book.account, book.account.cash
    share = _share_of_all_legs(book, row) if account.together else 1.0
    for reducing in (True, False):
        for slot, position in enumerate(book.positions):
            if not position.wanted or (position.wanted * position.quantity < 0) != reducing:
                continue
            bar = row[position.column]
            most = account.volume_cap * bar.volume if bar.volume >= 0 else np.inf
            if share < 1 and position.request:
                most = share * abs(position.wanted)
            permit(account, position, bar, rates, most, cash, equity, gross)
            planned = position.planned
            if planned:
                price = fill_price(account, planned, bar.open)
                paid = proceeds(account, planned, price, fees(account, rates, planned, price))
                tax = dividend_tax(book, slot, -planned, rates)
                cash = plus(cash, paid - tax, account.scale)
                gross += (abs(position.quantity + planned) - abs(position.quantity)) * bar.open


@compiled
def _share_of_all_legs(book: Book, row: Records) -> float:
    """The volume cap shrinks every leg alike, so that a large pair trades in slices."""
    share = 1.0
    for position in book.positions:
        volume = row[position.column].volume
        if position.request and position.wanted and volume > 0:
            share = min(share, book.account.volume_cap * volume / abs(position.wanted))
    return share


@compiled
def _hold_legs_together(positions: Records, refused: bool) -> None:
    """If one leg cannot fill, none does. If that leg's request lapses, the others lapse with it."""
    failed = lapses = refused
    for position in positions:
        whole = position.cut in (Reason.NONE, Reason.LOT_SIZE, Reason.VOLUME)
        if position.request and not (position.planned and whole):
            failed, lapses = True, lapses or _lapses(position)
    for position in positions:
        if failed and position.request:
            if position.planned and position.cut in (Reason.NONE, Reason.LOT_SIZE, Reason.VOLUME):
                position.cut = Reason.OTHER_LEG
            position.planned = 0.0
            if lapses:
                position.request = Request.ORDER


@compiled
def _settle(book: Book, slot: int, bar: Record, rates: Record, equity: float) -> None:
    position = book.positions[slot]
    if position.planned:
        _trade(book, slot, bar, rates, equity)
    elif position.cut != position.refused:  # a standing target's refusal is noted once, not every bar
        post_trade(book, position, 0.0, 0.0, 0.0)
    position.refused = 0 if position.planned else position.cut
    if _lapses(position):
        _drop_request(position)
    position.wanted = 0.0


@compiled
def _lapses(position: Record) -> bool:
    """An order lives for one bar. A target ends as near as lots, the market or a risk limit allow."""
    reached = position.cut in (Reason.NONE, Reason.LOT_SIZE, Reason.MIN_NOTIONAL)
    barred = position.cut in (Reason.NO_SHORTING, Reason.DELISTED, Reason.POSITION_CAP, Reason.GROSS_EXPOSURE)
    return position.request == Request.ORDER or reached or barred


@compiled
def _drop_request(position: Record) -> None:
    position.request, position.amount = Request.NONE, 0.0
    position.forced, position.refused = Reason.NONE, Reason.NONE


@compiled
def _trade(book: Book, slot: int, bar: Record, rates: Record, equity: float) -> None:
    account, position = book.account, book.positions[slot]
    quantity, held = position.planned, position.quantity
    price = fill_price(account, quantity, bar.open)
    fee = fees(account, rates, quantity, price)
    post_trade(book, position, price, fee, proceeds(account, quantity, price, fee))
    account.fills += 1
    account.fees = plus(account.fees, fee, account.scale)
    account.slippage += quantity * (price - bar.open)
    account.turnover += abs(quantity) * price / equity if equity > 0 else 0.0

    received = tidy(quantity * (1 - rates.taker)) if account.market == CRYPTO and quantity > 0 else quantity
    opened = move(position, received, price)
    if held * quantity < 0:
        sell_lots(book, slot, abs(quantity) - opened, rates)
        post_borrow_fee(book, position)
        if account.market == US and position.fresh:
            account.day_trade_3, account.day_trade_2 = account.day_trade_2, account.day_trade_1
            account.day_trade_1, position.fresh = weekday_number(account.day), 0.0
    if opened:
        add_lot(book, slot, opened)
        position.fresh += opened
