"""Marks an account to market at a bar's close, and enforces its risk and margin limits."""

import numpy as np

from ..market.bars import Record, Records
from .accounting import half_up, has_traded, post
from .dtypes import Book, compiled
from .enums import Event, Reason

_EPSILON = 1e-12  # a limit that is met exactly is breached


@compiled
def mark_and_check(book: Book, active: np.ndarray, row: Records, rates: Records) -> None:
    """Update the account's equity and drawdown, and queue the closing of positions that breach a limit."""
    account = book.account
    equity = account.cash
    maintenance = accrued_borrow = 0.0
    for slot in active:
        position = book.positions[slot]
        equity += position.receivable
        accrued_borrow += position.accrued_borrow
        if position.quantity:
            bar = row[position.column]
            if position.idle_days:
                _write_down(account, position, bar)
            price = bar.mark * (1 - position.written_down)
            equity += position.quantity * price
            maintenance += _maintenance(position.quantity, price, rates[position.board])
            gain = (bar.mark / position.entry - 1) * np.sign(position.quantity) if position.entry > 0 else 0.0
            if gain <= _EPSILON - account.stop_loss:
                _force_close(position, Reason.STOP_LOSS.value)
            elif gain >= account.take_profit - _EPSILON:
                _force_close(position, Reason.TAKE_PROFIT.value)

    account.accrued_borrow = accrued_borrow
    equity -= accrued_borrow + account.accrued_interest
    equity = account.equity = half_up(equity, account.scale)
    account.peak, account.halt_peak = max(account.peak, equity), max(account.halt_peak, equity)
    account.max_drawdown = max(account.max_drawdown, 1 - equity / account.peak)
    if not account.halted and 1 - equity / account.halt_peak >= account.drawdown_halt - _EPSILON:
        account.halted = Reason.DRAWDOWN_HALT
        post(book, book.positions[0], Event.HALT, 0.0, 0.0, 0.0)
    called = account.lends_on_margin and equity < maintenance
    if account.halted or called:
        for position in book.positions:
            _force_close(position, account.halted or Reason.MARGIN_CALL.value)


@compiled
def _write_down(account: Record, position: Record, bar: Record) -> None:
    """Lower the value of a long position by the days since its symbol last traded, and restore it on a trade."""
    if has_traded(bar):
        position.idle_days = position.written_down = 0
    elif position.quantity > 0:
        share = (position.idle_days - account.write_down_start) / (account.write_down_end - account.write_down_start)
        position.written_down = min(max(share, 0.0), 1.0)


@compiled
def _maintenance(quantity: float, price: float, rates: Record) -> float:
    """Return the equity that FINRA Rule 4210 requires for a position."""
    if quantity > 0:
        return quantity * price * rates.maintenance_long
    return -quantity * (max(price * rates.maintenance_short, 5.0) if price >= 5 else max(price, 2.5))


@compiled
def _force_close(position: Record, reason: int) -> None:
    """Queue a position's closing for the next open, where a waiting request is refused along with its other legs."""
    if position.quantity and not position.forced:
        position.forced, position.refused = reason, Reason.NONE
