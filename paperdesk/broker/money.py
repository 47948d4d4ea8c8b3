"""Rounding, fees and entries in the books.

Amounts are floats that always hold a whole number of the currency's smallest unit.
"""

import numpy as np

from ..market.bars import Record, Records
from .codes import Event, Reason
from .records import CRYPTO, Book, compiled

# A decimal tie such as 0.105 can arrive a few bits short.
_HAIR = 4e-15
# At eight decimals a hair of a large amount is whole units, which would be money from nowhere.
_THICKEST_HAIR = 1e-3


@compiled
def half_up(amount: float, scale: float) -> float:
    units = abs(amount) * scale
    whole = np.floor(units)
    whole += units - whole >= 0.5 - min(units * _HAIR, _THICKEST_HAIR)
    return np.copysign(whole, amount) / scale + 0.0


@compiled
def round_up(amount: float, scale: float) -> float:
    return np.ceil(amount * scale * (1 - _HAIR)) / scale


@compiled
def plus(total: float, amount: float, scale: float) -> float:
    """The sum of two rounded amounts, with no residue of binary arithmetic."""
    return np.rint((total + amount) * scale) / scale + 0.0


@compiled
def tidy(quantity: float) -> float:
    """Quantities have eight decimals."""
    return np.rint(quantity * 1e8) / 1e8 + 0.0 if abs(quantity) < 4e7 else quantity


@compiled
def whole_steps(quantity: float, step: float) -> float:
    """Rounded toward zero. A hair of billions of coins is several steps, and must not be sold short."""
    size = tidy(abs(quantity))
    return np.copysign(min(tidy(np.trunc(size / step * (1 + _HAIR)) * step), size), quantity) + 0.0


@compiled
def carried_price(column: int, row: Records, before: Records) -> float:
    """The last close, after this bar's corporate actions."""
    return (before[column].mark - row[column].dividend) / row[column].split


@compiled
def fill_price(account: Record, quantity: float, open_: float) -> float:
    return open_ * (1 + account.slip if quantity > 0 else 1 - account.slip)


@compiled
def fees(account: Record, rates: Record, quantity: float, price: float) -> float:
    """Every market's fees; those of other markets have a rate of zero."""
    value, scale = abs(quantity) * price, account.scale
    total = half_up(max(value * rates.commission, rates.min_commission), scale)
    total += half_up(value * (rates.stamp_buy if quantity > 0 else rates.stamp_sell), scale)
    total += half_up(value * rates.transfer, scale) + half_up(value * rates.taker, scale)
    if quantity < 0:
        total += round_up(value * rates.sec_per_million / 1e6, scale)
        total += round_up(min(-quantity * rates.taf_per_share, rates.taf_cap), scale)
    return plus(0.0, total, scale)


@compiled
def proceeds(account: Record, quantity: float, price: float, fee: float) -> float:
    """What a fill adds to cash. A crypto purchase pays its fee in the coin instead."""
    in_kind = account.market == CRYPTO and quantity > 0
    return plus(half_up(-quantity * price, account.scale), 0.0 if in_kind else -fee, account.scale)


@compiled
def move(position: Record, quantity: float, price: float) -> float:
    """Change a position and its average cost. Return how much of the change opens or adds."""
    held = position.quantity
    position.quantity = tidy(held + quantity)
    opened = abs(quantity) if held * quantity >= 0 else max(abs(quantity) - abs(held), 0.0)
    if not position.quantity:
        position.entry = 0.0
    elif opened:
        position.entry += (price - position.entry) * opened / abs(position.quantity)
    return opened


@compiled
def post(book: Book, position: Record, event: Event, quantity: float, price: float, cash: float) -> None:
    """Move cash, and write it in the journal if one is kept."""
    account = book.account
    account.cash = plus(account.cash, cash, account.scale)
    if len(book.journal):
        entry = book.journal[account.entries]
        account.entries += 1
        entry.row, entry.column, entry.event = account.row, position.column, event
        entry.quantity, entry.price, entry.cash = quantity, price, cash
        entry.wanted, entry.fee, entry.reason, entry.cause = 0.0, 0.0, Reason.NONE, Reason.NONE


@compiled
def post_trade(book: Book, position: Record, price: float, fee: float, cash: float) -> None:
    """Post the position's planned trade, or its refusal."""
    post(book, position, Event.TRADE, position.planned, price, cash)
    if len(book.journal):
        entry = book.journal[book.account.entries - 1]
        entry.wanted, entry.fee, entry.reason = position.wanted, fee, position.cut
        entry.cause = 0 if position.request else position.forced


@compiled
def post_borrow_fee(book: Book, position: Record) -> None:
    account = book.account
    fee = half_up(position.accrued_borrow, account.scale)
    position.accrued_borrow = 0.0
    if fee:
        account.borrow = plus(account.borrow, fee, account.scale)
        post(book, position, Event.BORROW_FEE, 0.0, 0.0, -fee)
