"""The A-share dividend tax, which is due on sale, oldest shares first, at a rate set by how long they were held."""

from ..market.bars import MONTH, YEAR, Record
from .accounting import add_money, half_up, post
from .dtypes import Book, compiled
from .enums import Event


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
