"""The effects of dividends, splits, mergers, delistings and write-offs on a position."""

import numpy as np

from ..market.bars import Record, Records
from . import accounting
from .dtypes import Book, compiled
from .enums import Event, Reason, RequestKind
from .holding_costs import add_lot, post_borrow_fee, sell_lots

_SAME_STOCK = 0.01  # a successor whose last close is this near has the old ticker's history under its own name


@compiled
def apply_actions(book: Book, slot: int, row: Records, before: Records) -> None:
    """Apply this bar's dividend and split to a position, and pay out any dividend that has become due."""
    position = book.positions[slot]
    bar = row[position.column]
    _collect_dividend(book, position)  # first, or a new dividend would put off one that is due
    if bar.dividend and position.quantity:
        _earn_dividend(book, slot, bar)
    if bar.split != 1:
        _split(book, slot, bar, accounting.carried_price(position.column, row, before))
    _collect_dividend(book, position)


@compiled
def _collect_dividend(book: Book, position: Record) -> None:
    if position.receivable and book.account.day >= position.pay_day:
        accounting.post(book, position, Event.DIVIDEND, 0.0, 0.0, position.receivable)
        position.receivable = position.pay_day = 0


@compiled
def _earn_dividend(book: Book, slot: int, bar: Record) -> None:
    account, position = book.account, book.positions[slot]
    earned = accounting.half_up(position.quantity * bar.dividend, account.scale)
    account.dividends = accounting.add_money(account.dividends, earned, account.scale)
    position.receivable = accounting.add_money(position.receivable, earned, account.scale)
    position.pay_day = max(position.pay_day, bar.pay_day)
    position.entry -= bar.dividend  # or the drop on the ex-date would trip a stop-loss
    for index in range(position.lots):
        lot = book.lots[slot, index]
        lot.dividends += lot.quantity * bar.dividend


@compiled
def _split(book: Book, slot: int, bar: Record, price: float) -> None:
    account, position = book.account, book.positions[slot]
    if position.request in (RequestKind.ORDER, RequestKind.POSITION):
        # A request for less than a share is kept, to be refused along with its other legs.
        scaled = position.amount * bar.split
        position.amount = round_holding(account, scaled) or scaled
    position.written_off = round_holding(account, position.written_off * bar.split)
    held = position.quantity
    if not held:
        return
    due = accounting.round_quantity(held * bar.split)
    position.quantity = round_holding(account, due)
    position.entry /= bar.split
    if not position.quantity:
        accounting.clear_position(position)
    # An implied split may be a dividend, so its fraction is always paid.
    is_dropped = account.drops_bonus_fractions and not bar.implied
    fraction = 0.0 if is_dropped else accounting.round_quantity(due - position.quantity)
    cash = accounting.half_up(fraction * price, account.scale)
    event = Event.ADJUSTMENT if bar.implied else Event.SPLIT
    accounting.post(book, position, event, accounting.round_quantity(position.quantity - held), price, cash)
    position.lots = position.lots if position.quantity else 0
    for index in range(position.lots):
        book.lots[slot, index].quantity *= position.quantity / held


@compiled
def round_holding(account: Record, quantity: float) -> float:
    if account.trades_shares:
        return accounting.round_to_increment(quantity, 1.0)
    return accounting.round_quantity(quantity)


@compiled
def delist(book: Book, slot: int, row: Records, before: Records, rates: Record) -> None:
    """Convert a delisted position into the acquirer's shares or into cash.

    A waiting request is left in place, so that it is refused along with its other legs.
    """
    position = book.positions[slot]
    price = accounting.carried_price(position.column, row, before)
    acquirer_slot = _acquirer_slot(book, position)
    acquirer_price = accounting.carried_price(position.acquirer, row, before) if acquirer_slot >= 0 else np.nan
    ratio = position.merge_ratio or 1.0
    if acquirer_slot >= 0 and np.isnan(acquirer_price):  # only the ticker has changed
        if row[position.acquirer].mark > 0:
            _merge(book, slot, acquirer_slot, ratio, price, price / ratio, rates)
    elif acquirer_slot >= 0 and (position.merge_ratio or abs(acquirer_price / price - 1) < _SAME_STOCK):
        _merge(book, slot, acquirer_slot, ratio, price, acquirer_price, rates)
    elif not np.isnan(position.delisting_return):
        _pay_out(book, slot, Event.DELISTING, price * (1 + position.delisting_return), rates)
    else:
        loss = max(book.account.haircut, position.written_down) if position.quantity > 0 else 0.0
        _pay_out(book, slot, Event.DELISTING, price * (1 - loss), rates)


@compiled
def write_off_if_asked(book: Book, slot: int, row: Records, before: Records, rates: Record) -> None:
    """Write off a holding that is being closed but does not trade: a long at zero, and a short at its last close."""
    position = book.positions[slot]
    direction = position.amount * position.quantity
    is_closing = direction < 0 if position.request == RequestKind.ORDER else position.request != 0 and direction <= 0
    if (is_closing or position.forced) and not accounting.has_traded(row[position.column]):
        position.written_off += max(position.quantity, 0.0)
        price = 0.0 if position.quantity > 0 else accounting.carried_price(position.column, row, before)
        _pay_out(book, slot, Event.WRITE_OFF, price, rates)


@compiled
def reverse_write_off(book: Book, slot: int, row: Records, before: Records) -> None:
    """Restore written-off shares that have a price again, and queue their sale, as a real holder could sell them."""
    position = book.positions[slot]
    shares = position.written_off
    position.written_off = 0.0
    accounting.post(book, position, Event.WRITE_BACK, shares, 0.0, 0.0)
    if accounting.change_position(position, shares, accounting.carried_price(position.column, row, before)):
        add_lot(book, slot, shares)
    # The shares stay valued at zero until this bar's close.
    position.written_down = 1.0
    position.idle_days = int(book.account.write_down_end)
    position.forced, position.refused = Reason.WRITTEN_OFF, Reason.NONE


@compiled
def _acquirer_slot(book: Book, position: Record) -> int:
    for slot, acquirer in enumerate(book.positions):
        if acquirer.column == position.acquirer and book.account.day < acquirer.delisted:
            return slot
    return -1


@compiled
def _remove(book: Book, slot: int, event: Event, price: float, cash: float, rates: Record) -> None:
    """End a position without a trade, and settle the tax and the borrow fee that a sale would."""
    position = book.positions[slot]
    sell_lots(book, slot, abs(position.quantity), rates)
    post_borrow_fee(book, position)
    accounting.post(book, position, event, -position.quantity, price, cash)
    accounting.clear_position(position)


@compiled
def _pay_out(book: Book, slot: int, event: Event, price: float, rates: Record) -> None:
    cash = accounting.half_up(book.positions[slot].quantity * price, book.account.scale)
    _remove(book, slot, event, price, cash, rates)


@compiled
def _merge(
    book: Book, slot: int, acquirer_slot: int, ratio: float, price: float, acquirer_price: float, rates: Record
) -> None:
    account, position, acquirer = book.account, book.positions[slot], book.positions[acquirer_slot]
    due = accounting.round_quantity(position.quantity * ratio)
    shares = round_holding(account, due)
    cost = position.entry / ratio
    cash = accounting.half_up(accounting.round_quantity(due - shares) * acquirer_price, account.scale)
    _remove(book, slot, Event.MERGER, price, cash, rates)
    accounting.post(book, acquirer, Event.MERGER, shares, acquirer_price, 0.0)
    acquirer.close = acquirer_price
    if accounting.change_position(acquirer, shares, cost):
        add_lot(book, acquirer_slot, shares)
