"""What dividends, splits, mergers and delistings do to a position."""

import numpy as np

from .codes import Event, Request
from .dividend_tax import add_lot, sell_lots
from .money import half_up, plus, post, post_borrow_fee, tidy, whole_steps
from .records import CN, CRYPTO, Book, Record, compiled


@compiled
def apply_actions(book: Book, slot: int, row: np.ndarray, before: np.ndarray, rates: Record) -> None:
    account, position = book.account, book.positions[slot]
    bar = row[position.column]
    price = (before[position.column].mark - bar.dividend) / bar.split
    if bar.dividend and position.quantity:
        _earn_dividend(book, slot, bar)
    if bar.split != 1:
        _split(book, slot, bar, price)
    if position.receivable and account.day >= position.pay_day:
        post(book, position, Event.DIVIDEND, 0.0, 0.0, position.receivable)
        position.receivable, position.pay_day = 0.0, 0
    if position.quantity and account.day >= position.delisted:
        _delist(book, slot, before, price, rates)


@compiled
def _earn_dividend(book: Book, slot: int, bar: Record) -> None:
    account, position = book.account, book.positions[slot]
    earned = half_up(position.quantity * bar.dividend, account.scale)
    account.dividends = plus(account.dividends, earned, account.scale)
    position.receivable = plus(position.receivable, earned, account.scale)
    position.pay_day = max(position.pay_day, bar.pay_day)
    position.entry -= bar.dividend  # or the drop on the ex-date would trip a stop-loss
    for index in range(position.lots):
        lot = book.lots[slot, index]
        lot.dividends += lot.quantity * bar.dividend


@compiled
def _split(book: Book, slot: int, bar: Record, price: float) -> None:
    account, position = book.account, book.positions[slot]
    if position.request in (Request.ORDER, Request.POSITION):
        position.amount = _shares(account, position.amount * bar.split)
    held = position.quantity
    if not held:
        return
    position.quantity = _shares(account, held * bar.split)
    position.entry = position.entry / bar.split if position.quantity else 0.0
    # The fraction of a listed A-share bonus is lost; any other is paid in cash.
    fraction = 0.0 if account.market == CN and not bar.implied else held * bar.split - position.quantity
    post(
        book, position, Event.SPLIT, position.quantity - held, price, half_up(fraction * price, account.scale)
    )
    position.lots = position.lots if position.quantity else 0
    for index in range(position.lots):
        book.lots[slot, index].quantity *= position.quantity / held


@compiled
def _shares(account: Record, quantity: float) -> float:
    return tidy(quantity) if account.market == CRYPTO else whole_steps(quantity, 1.0)


@compiled
def _delist(book: Book, slot: int, before: np.ndarray, price: float, rates: Record) -> None:
    account, position = book.account, book.positions[slot]
    held, entry = position.quantity, position.entry
    position.quantity, position.entry, position.request, position.amount = 0.0, 0.0, Request.NONE, 0.0
    sell_lots(book, slot, abs(held), rates)
    post_borrow_fee(book, position)
    for heir_slot, heir in enumerate(book.positions):
        if heir.column == position.successor and account.day < heir.delisted and before[heir.column].mark > 0:
            due = held * position.merge_ratio
            shares, heir_price = _shares(account, due), before[heir.column].mark
            post(
                book,
                position,
                Event.MERGER,
                -held,
                price,
                half_up((due - shares) * heir_price, account.scale),
            )
            post(book, heir, Event.MERGER, shares, heir_price, 0.0)
            cost = heir.quantity * heir.entry + shares * entry / position.merge_ratio
            heir.quantity = tidy(heir.quantity + shares)
            heir.entry = abs(cost / heir.quantity) if heir.quantity else 0.0
            if shares:
                add_lot(book, heir_slot, shares)
            return
    price *= 1 - account.haircut if held > 0 else 1.0
    post(book, position, Event.DELISTING, -held, price, half_up(held * price, account.scale))
