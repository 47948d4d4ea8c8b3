"""Fills waiting orders within a bar, after the requests have filled at its open.

A bar does not say in which order its prices came, so the order that is worst for the account is assumed. After the
open, orders that add to positions go first, on the cash that the open left. Stops follow, and limits come last.
"""

import numpy as np

from ..market.bars import SHORT_SALE_TRIGGER, Record, Records
from .accounting import round_quantity
from .dtypes import Book, compiled
from .enums import Reason
from .fills import added_exposure, set_close, trade, volume_cap
from .order_checks import check_order, is_locked, untradable_reason, valuation_price
from .order_life import group_of, label_entry, note_once, open_quantity
from .order_prices import find_price, is_beyond, sound_extreme, trades_through, trail_from


@compiled
def fill_orders(book: Book, orders: Records, row: Records, before: Records, rates: Records, quotes: np.ndarray) -> None:
    """Fill what this bar reaches of an account's waiting orders. `quotes` has room for one bar."""
    account = book.account
    for order in orders:
        _put_in_play(book, order, row[book.positions[order.slot].column])
    unlevered, account.unlevered = account.unlevered, False  # that flag belongs to the waiting weights
    gross = np.nan
    for _ in range(len(orders)):
        index = _next_order(book, orders, row)
        if index < 0:
            break
        position = book.positions[orders[index].slot]
        bar = row[position.column]
        if np.isnan(gross):
            gross = _gross_value(book, row, before)
        set_close(account, position, bar, before[position.column])
        quotes[0] = bar
        gross += _execute(book, orders, index, bar, quotes[0], rates[position.board], gross)
    account.unlevered = unlevered


@compiled
def _put_in_play(book: Book, order: Record, bar: Record) -> None:
    """Mark an order as `in_play` unless the bar cannot fill it, and journal a bar that is no trade."""
    order.start = order.late = 0.0
    order.in_play = False
    if order.ending:
        return
    reason = untradable_reason(bar, order.side).value
    if order.limit and not reason and (order.triggered or not order.stop):
        if not is_beyond(bar.low if order.side > 0 else bar.high, order.limit, -order.side):
            return
        if not is_beyond(sound_extreme(book.account, bar, -order.side), order.limit, -order.side):
            reason = Reason.MISPRINT.value
    if reason and order.quantity:
        note_once(book, order, reason)
    order.in_play = not reason


@compiled
def _volume_left(account: Record, position: Record, bar: Record) -> float:
    return max(volume_cap(account, bar) - position.bar_volume, 0.0)


@compiled
def _can_open(account: Record, order: Record) -> bool:
    return not order.reduce_only and (order.side > 0 or account.allows_shorts)


@compiled
def _next_order(book: Book, orders: Records, row: Records) -> int:
    """Return the index of the order that the bar acts on next, or -1. Ties go to the oldest."""
    account = book.account
    chosen, lowest = -1, (np.inf, 0.0)
    for index in range(len(orders)):
        order = orders[index]
        if not order.in_play or order.ending:
            continue
        position = book.positions[order.slot]
        bar, size = row[position.column], open_quantity(order, position)
        if not size:
            continue
        order.size = min(size, _volume_left(account, position, bar)) or size
        if not find_price(account, order, position, bar, order.size):
            order.in_play = order.is_exit  # its entry may yet tighten a trailing stop
            continue
        reduces = order.side * position.quantity < 0
        adds = not reduces and _can_open(account, order)
        if order.at_open:
            rank = (0.0 if reduces else 1.0 if adds else 2.0, 0.0)
        elif order.rests:  # the one that has done worst by the close
            rank = (4.0 if adds else 6.0, round_quantity(order.side * (bar.close / order.price - 1)))
        else:  # the nearest to the open
            rank = (3.0 if adds else 5.0, round_quantity(abs((order.price or order.stop) / bar.open - 1)))
        if rank[0] < lowest[0] or (rank[0] == lowest[0] and rank[1] < lowest[1]):
            chosen, lowest = index, rank
    return chosen


@compiled
def _gross_value(book: Book, row: Records, before: Records) -> float:
    gross = 0.0
    for position in book.positions:
        if position.quantity:
            bar = row[position.column]
            set_close(book.account, position, bar, before[position.column])
            gross += abs(position.quantity) * valuation_price(position, bar) * (1 - position.written_down)
    return gross


@compiled
def _size_held_in_time(account: Record, order: Record, position: Record, bar: Record) -> float:
    """Return an order's open quantity, less what a limit bought or sold `late`: perhaps after this order's price."""
    size = open_quantity(order, position)
    if not position.late or _can_open(account, order):
        return size
    if order.limit:
        is_after = order.rests and trades_through(account, order, position, bar, order.size, bar.close)
    else:
        is_own = order.is_exit and not order.covers_position
        is_after = is_own or not is_beyond(position.late_price, order.price, order.side)
    return (
        size if is_after else max(round_quantity(min(size - order.late, abs(position.quantity) - position.late)), 0.0)
    )


@compiled
def _execute(book: Book, orders: Records, index: int, bar: Record, quote: Record, rates: Record, gross: float) -> float:
    """Trigger and fill an order as far as the rules allow, and return what that adds to the `gross` value.

    `quote` is a copy of the bar. It gets the order's price as its open, which is where every rule reads a price.
    """
    account, order = book.account, orders[index]
    position = book.positions[order.slot]
    order.in_play = False
    if order.is_exit:
        order.quantity = order.side * open_quantity(order, position)
    if order.stop:
        order.triggered = True
        if order.is_exit:
            _end_others(orders, index, order.triggered)
    size = _size_held_in_time(account, order, position, bar) if order.price else 0.0
    if not size:
        return 0.0

    quote.open = order.price
    quote.fell |= bar.open <= bar.reference * SHORT_SALE_TRIGGER
    position.wanted, position.limit = order.side * size, order.limit
    position.planned = position.cut = 0
    leaves_lock = order.limit and is_beyond(order.best, order.price, -order.side)
    if position.has_price_limit and not leaves_lock and is_locked(account, position, quote, rates, order.side > 0):
        position.cut = Reason.PRICE_LIMIT
    else:
        check_order(account, position, quote, rates, _volume_left(account, position, bar), 1.0, account.cash, gross)
    order.quantity = round_quantity(order.quantity - position.planned)
    is_held_back = position.cut in (Reason.VOLUME, Reason.T_PLUS_1, Reason.PRICE_LIMIT, Reason.SHORT_RESTRICTION)
    if not order.quantity or (position.cut and not is_held_back):
        order.ending = Reason.FILLED.value if position.planned else position.cut

    added = 0.0
    if position.planned:
        added = added_exposure(position) * valuation_price(position, bar)
        _fill(book, orders, index, quote, rates)
    elif not order.ending:
        note_once(book, order, np.int64(position.cut))
    position.wanted = position.limit = 0.0
    return added


@compiled
def _fill(book: Book, orders: Records, index: int, quote: Record, rates: Record) -> None:
    """Make the planned trade, and resize the other orders of the group to match."""
    order = orders[index]
    position = book.positions[order.slot]
    held, entry_index = position.quantity, book.account.entries
    trade(book, order.slot, quote, rates)
    label_entry(book, order, entry_index, np.int64(position.cut))
    order.filled, order.refused = round_quantity(order.filled + position.planned), 0
    opened = round_quantity(max(order.side * position.quantity, 0.0) - max(order.side * held, 0.0))
    if opened and order.rests:
        if not position.late or is_beyond(order.price, position.late_price, -order.side):
            position.late_price = order.price
        position.late += opened

    for other_index in group_of(orders, index):
        other = orders[other_index]
        if other_index == index or not other.is_exit:
            continue
        if order.is_exit and not order.ending:
            other.quantity = other.side * max(round_quantity(abs(other.quantity) - abs(position.planned)), 0.0)
        elif opened:
            other.quantity = round_quantity(other.quantity + other.side * opened)
            other.start = 0.0 if order.at_open else order.price
            other.late = opened if order.rests else 0.0
            trail_from(other, position, order.price)
    if order.is_exit:
        _end_others(orders, index, order.ending != 0)


@compiled
def _end_others(orders: Records, index: int, with_exit: bool) -> None:
    """Cancel what is left of an exit's entry, and `with_exit` the other exit too."""
    for other_index in group_of(orders, index):
        other = orders[other_index]
        if other_index != index and not other.ending and (with_exit or not other.is_exit):
            other.ending = Reason.OTHER_EXIT.value if other.is_exit else Reason.EXIT_REACHED.value
