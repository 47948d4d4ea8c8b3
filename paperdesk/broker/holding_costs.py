"""The costs of holding a position: borrow fees, margin interest and the A-share dividend tax.

The tax is due on sale, oldest shares first, at a rate set by how long they were held.
"""

import numpy as np

from ..market.bars import MONTH, YEAR, Record, Records
from .accounting import add_money, half_up, post
from .dtypes import Book, compiled
from .enums import Event

_DAYS_A_YEAR = 360  # brokers charge 1/360 of a yearly rate for each calendar day


@compiled
def charge_financing(book: Book, before: Records, now: Record, rates: Records) -> None:
    """Accrue borrow fees and margin interest since the last bar, and take them from cash if a month has begun."""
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
def tally_short_rate(account: Record, now: Record, rates: Record) -> None:
    """Add up what the invested capital would have earned at the short rate overnight, for the Sharpe ratio."""
    if account.equity > 0:
        invested = 1 - account.cash / account.equity
        if rates.short_rate:  # a margin loan pays it already
            invested = min(invested, 1.0)
        account.short_rate_drag += invested * rates.risk_free * (now.day - account.day) / _DAYS_A_YEAR


@compiled
def post_borrow_fee(book: Book, position: Record) -> None:
    account = book.account
    fee = half_up(position.accrued_borrow, account.scale)
    position.accrued_borrow = 0.0
    if fee:
        account.borrow = add_money(account.borrow, fee, account.scale)
        post(book, position, Event.BORROW_FEE, 0.0, 0.0, -fee)


@compiled
def add_lot(book: Book, slot: int, quantity: float) -> None:
    """Add a purchase to today's tax lot, and merge the lots that are over a year old and therefore free of tax."""
    position, lots = book.positions[slot], book.lots[slot]
    today = book.account.date
    if not len(lots):
        return
    while position.lots > 1 and today > lots[1].date + YEAR:
        lots[1].quantity += lots[0].quantity
        _drop_oldest(book, slot)
    if not position.lots or lots[position.lots - 1].date != today:
        lot = lots[position.lots]
        lot.quantity = lot.dividends = 0.0
        lot.date = today
        position.lots += 1
    lots[position.lots - 1].quantity += quantity


@compiled
def dividend_tax(book: Book, slot: int, sold: float, rates: Record) -> float:
    """Return the tax that selling this many shares would incur on the dividends that they have received."""
    tax = 0.0
    for index in range(book.positions[slot].lots):
        if sold <= 0:
            break
        lot = book.lots[slot, index]
        age = book.account.date - lot.date
        if age <= YEAR:
            rate = rates.dividend_tax_month if age <= MONTH else rates.dividend_tax_year
            tax += rate * lot.dividends * min(sold / lot.quantity, 1.0)
        sold -= lot.quantity
    return half_up(tax, book.account.scale)


@compiled
def sell_lots(book: Book, slot: int, sold: float, rates: Record) -> None:
    """Charge the dividend tax on a sale, and remove the sold shares from the oldest tax lots."""
    account, position, lots = book.account, book.positions[slot], book.lots[slot]
    tax = dividend_tax(book, slot, sold, rates)
    if tax:
        account.taxes = add_money(account.taxes, tax, account.scale)
        post(book, position, Event.DIVIDEND_TAX, 0.0, 0.0, -tax)
    while position.lots and sold > lots[0].quantity - 1e-6:
        sold -= lots[0].quantity
        _drop_oldest(book, slot)
    if position.lots and sold > 0:
        lots[0].dividends *= 1 - sold / lots[0].quantity
        lots[0].quantity -= sold


@compiled
def _drop_oldest(book: Book, slot: int) -> None:
    position, lots = book.positions[slot], book.lots[slot]
    position.lots -= 1
    for index in range(position.lots):
        lots[index] = lots[index + 1]
