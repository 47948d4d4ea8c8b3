"""Marking to market at a bar's close, and the limits that the new values may breach."""

import numpy as np

from ..market.bars import Record, Records
from .codes import Event, Reason
from .money import half_up, post
from .permits import in_lots
from .records import US, Book, compiled

_HAIR = 1e-12  # a limit that is met exactly is breached


@compiled
def mark_and_check(book: Book, row: Records, rates: Record) -> None:
    account = book.account
    equity, maintenance = account.cash, 0.0
    for position in book.positions:
        equity += position.receivable
        if position.quantity:
            price = row[position.column].mark
            equity += position.quantity * price
            maintenance += _maintenance(position.quantity, price, rates)
            gain = (price / position.entry - 1) * np.sign(position.quantity) if position.entry > 0 else 0.0
            if gain <= _HAIR - account.stop_loss:
                _force(account, position, price, Reason.STOP_LOSS)
            elif gain >= account.take_profit - _HAIR:
                _force(account, position, price, Reason.TAKE_PROFIT)

    equity = account.equity = half_up(equity, account.scale)
    account.peak, account.halt_peak = max(account.peak, equity), max(account.halt_peak, equity)
    account.max_drawdown = max(account.max_drawdown, 1 - equity / account.peak)
    if not account.halted and 1 - equity / account.halt_peak >= account.drawdown_halt - _HAIR:
        account.halted = Reason.DRAWDOWN_HALT
        post(book, book.positions[0], Event.HALT, 0.0, 0.0, 0.0)
    called = account.market == US and equity < maintenance
    if account.halted or called:
        for position in book.positions:
            _force(account, position, row[position.column].mark, account.halted or Reason.MARGIN_CALL.value)


@compiled
def _maintenance(quantity: float, price: float, rates: Record) -> float:
    """FINRA Rule 4210."""
    if quantity > 0:
        return quantity * price * rates.maintenance_long
    return -quantity * (max(price * rates.maintenance_short, 5.0) if price >= 5 else max(price, 2.5))


@compiled
def _force(account: Record, position: Record, price: float, reason: int) -> None:
    """Close at the next open. A waiting request stays, to be refused then along with its other legs."""
    if position.forced or not position.quantity:
        return
    # Dust is left alone: it cannot be sold, and would block the symbol for good.
    size = in_lots(account, position, -position.quantity)
    if size and size * price >= position.min_notional:
        position.forced, position.refused = reason, Reason.NONE
