"""The broker's rounding rules, and its updates of cash, positions and the journal.

Amounts of money are floats that always hold a whole number of the currency's smallest unit. `scale` is the number
of those units in one of the currency, such as 100 for cents.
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
    """Round an amount to the nearest multiple of 1 / `scale`, with ties away from zero."""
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
def add_money(total: float, amount: float, scale: float) -> float:
    """Return the sum of two rounded amounts, with the floating-point error rounded away."""
    return np.rint((total + amount) * scale) / scale + 0.0


@compiled
def round_quantity(quantity: float) -> float:
    """Round a quantity to eight decimals, unless it is too large for a float to hold that many."""
    return np.rint(quantity * 1e8) / 1e8 + 0.0 if abs(quantity) < 4e7 else quantity


@compiled
def round_to_increment(quantity: float, step: float) -> float:
    """Round a quantity toward zero to a multiple of `step`. The result's size never exceeds it, even for billions."""
    size = round_quantity(abs(quantity))
    return np.copysign(min(round_quantity(np.trunc(size / step * (1 + _EPSILON)) * step), size), quantity) + 0.0


@compiled
def carried_price(column: int, row: Records, before: Records) -> float:
    """Return a symbol's previous close, adjusted for this bar's dividend and split."""
    return (before[column].mark - row[column].dividend) / row[column].split


@compiled
def has_traded(bar: Record) -> bool:
    """Return whether the bar has a close, does not have zero volume, and does not merely repeat the bar before."""
    return bar.close > 0 and not bar.volume <= 0 and not bar.stale


@compiled
def clear_position(position: Record) -> None:
    position.quantity = position.entry = position.written_down = 0.0
    position.idle_days = 0


@compiled
def change_position(position: Record, quantity: float, price: float) -> float:
    """Add a signed quantity to a position, update its average cost, and return the unsigned quantity it opens."""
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
    """Add `cash` to the account's balance, and write a journal entry for the event if a journal is kept."""
    account = book.account
    account.cash = add_money(account.cash, cash, account.scale)
    if len(book.journal):
        entry = book.journal[account.entries]
        account.entries += 1
        entry.row, entry.column = account.row, position.column
        entry.event = event
        entry.quantity, entry.price, entry.cash = quantity, price, cash
        entry.wanted = entry.fee = entry.spread = entry.impact = 0.0
        entry.reason = entry.cause = Reason.NONE
        entry.order = entry.kind = 0
        entry.limit = entry.stop = entry.left = 0.0


@compiled
def post_trade(
    book: Book, position: Record, price: float, fee: float, cash: float, spread: float, impact: float
) -> None:
    """Add a planned trade's `cash` to the balance, and journal its costs and why it was cut or forced, if it was."""
    post(book, position, Event.TRADE, position.planned, price, cash)
    if len(book.journal):
        entry = book.journal[book.account.entries - 1]
        entry.wanted = position.wanted
        entry.reason = position.cut
        entry.fee, entry.spread, entry.impact = fee, spread, impact
        entry.cause = 0 if position.request else position.forced


@compiled
def post_refusal(book: Book, position: Record) -> None:
    post_trade(book, position, 0.0, 0.0, 0.0, 0.0, 0.0)
