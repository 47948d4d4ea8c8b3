"""The cost of borrowing shares for a short position, and money for a long one."""

import numpy as np

from ..market.bars import MONTH, Record, Records
from .accounting import add_money, half_up, post
from .dtypes import Book, compiled
from .enums import Event

_DAYS_A_YEAR = 360  # brokers count calendar days over 360


@compiled
def charge_financing(book: Book, before: Records, now: Record, rates: Records) -> None:
    """Accrue borrow fees and interest for the days since the last close, and post them if a month has begun."""
    account = book.account
    years = (now.day - account.day) / _DAYS_A_YEAR
    short_value = borrow_fees = 0.0
    for position in book.positions:
        if position.quantity < 0:
            value = -position.quantity * before[position.column].mark
            rate = rates[position.board].borrow if np.isnan(position.borrow_fee) else position.borrow_fee
            position.accrued_borrow += value * rate * years
            borrow_fees += value * rate * years
            short_value += value
    if account.equity > 0:
        account.short_years += short_value * years / account.equity
        account.borrow_drag += borrow_fees / account.equity

    # The proceeds of short sales are the lender's collateral, so they cannot pay for purchases.
    loan = max(short_value - account.cash, 0.0)
    account.accrued_interest += loan * (rates[0].short_rate + rates[0].margin_markup) * years

    if now.date // MONTH != account.date // MONTH:
        for position in book.positions:
            post_borrow_fee(book, position)
        interest = half_up(account.accrued_interest, account.scale)
        account.accrued_interest = 0.0
        if interest:
            account.interest = add_money(account.interest, interest, account.scale)
            # Every entry needs a symbol, so one that concerns the whole account takes the first.
            post(book, book.positions[0], Event.INTEREST, 0.0, 0.0, -interest)


@compiled
def post_borrow_fee(book: Book, position: Record) -> None:
    """Deduct a short position's accrued borrow fee from cash."""
    account = book.account
    fee = half_up(position.accrued_borrow, account.scale)
    position.accrued_borrow = 0.0
    if fee:
        account.borrow = add_money(account.borrow, fee, account.scale)
        post(book, position, Event.BORROW_FEE, 0.0, 0.0, -fee)
