"""Rounding, and entries in the books.

Amounts are floats that always hold a whole number of the currency's smallest unit.
"""

import numpy as np

from ..market.bars import Record, Records
from .dtypes import Book, compiled
from .enums import Event, Reason

# A decimal tie such as 0.105 can arrive a few bits short, so rounding allows this relative error.
_EPSILON = 4e-15
# Cap that tolerance, or large 8-decimal amounts would gain whole units.
_MAX_TOLERANCE = 1e-3


@compiled
def half_up(amount: float, scale: float) -> float:
    units = abs(amount) * scale
    whole = np.floor(units)
    whole += units - whole >= 0.5 - min(units * _EPSILON, _MAX_TOLERANCE)
    return np.copysign(whole, amount) / scale + 0.0


@compiled
def round_up(amount: float, scale: float) -> float:
    return np.ceil(amount * scale * (1 - _EPSILON)) / scale


@compiled
def round_down(amount: float, scale: float) -> float:
    return np.floor(amount * scale * (1 + _EPSILON)) / scale


@compiled
def plus(total: float, amount: float, scale: float) -> float:
    """The sum of two rounded amounts, with no residue of binary arithmetic."""
    return np.rint((total + amount) * scale) / scale + 0.0


@compiled
def round_quantity(quantity: float) -> float:
    """Round to the eight decimals that quantities have."""
    return np.rint(quantity * 1e8) / 1e8 + 0.0 if abs(quantity) < 4e7 else quantity


@compiled
def whole_steps(quantity: float, step: float) -> float:
    """Round toward zero to whole steps, and never past the quantity, which the tolerance could for billions."""
    size = round_quantity(abs(quantity))
    return np.copysign(min(round_quantity(np.trunc(size / step * (1 + _EPSILON)) * step), size), quantity) + 0.0


@compiled
def carried_price(column: int, row: Records, before: Records) -> float:
    """The last close, after this bar's corporate actions."""
    return (before[column].mark - row[column].dividend) / row[column].split


@compiled
def has_traded(bar: Record) -> bool:
    """True if the bar's close comes from a trade."""
    return bar.close > 0 and not bar.volume <= 0 and not bar.stale


@compiled
def clear_position(position: Record) -> None:
    position.quantity = position.entry = position.written_down = 0.0
    position.idle_days = 0


@compiled
def move(position: Record, quantity: float, price: float) -> float:
    """Change a position and its average cost. Return how much of the change opens or adds."""
    held = position.quantity
    position.quantity = round_quantity(held + quantity)
    opened = abs(quantity) if held * quantity >= 0 else max(abs(quantity) - abs(held), 0.0)
    if not position.quantity:
        clear_position(position)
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
        entry.wanted = entry.fee = entry.spread = entry.impact = 0.0
        entry.reason = entry.cause = Reason.NONE


@compiled
def post_trade(
    book: Book, position: Record, price: float, fee: float, cash: float, spread: float, impact: float
) -> None:
    """Post the position's planned trade."""
    post(book, position, Event.TRADE, position.planned, price, cash)
    if len(book.journal):
        entry = book.journal[book.account.entries - 1]
        entry.wanted, entry.reason = position.wanted, position.cut
        entry.fee, entry.spread, entry.impact = fee, spread, impact
        entry.cause = 0 if position.request else position.forced


@compiled
def post_refusal(book: Book, position: Record) -> None:
    post_trade(book, position, 0.0, 0.0, 0.0, 0.0, 0.0)
