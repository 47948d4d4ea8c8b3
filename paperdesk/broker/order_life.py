"""What happens to a waiting order apart from its fills: its checks, its adjustments, its trailing and its end.

An entry and its exits share a `group`, and lie next to each other in the array of orders.
"""

from typing import Any

import numpy as np

from ..market.bars import Record, Records
from .accounting import post, round_quantity
from .corporate import round_holding
from .dtypes import Book, compiled
from .enums import Event, Reason, Validity
from .order_checks import lies_outside_band, untradable_reason
from .order_prices import is_beyond, on_tick, sound_extreme, trail_from

_ROUNDING_NOISE = 1e-7  # a price that moves less than this share was on its tick already


@compiled
def group_of(orders: Records, index: int) -> range:
    """Return the indices of the orders in the same group as this one, itself included."""
    first = last = index
    group = orders[index].group
    while group and first > 0 and orders[first - 1].group == group:
        first -= 1
    while group and last + 1 < len(orders) and orders[last + 1].group == group:
        last += 1
    return range(first, last + 1)


@compiled
def open_quantity(order: Record, position: Record) -> float:
    """Return the unsigned quantity that an order would trade now, were its price reached."""
    size = np.inf if order.covers_position else abs(order.quantity)
    return min(size, max(-order.side * position.quantity, 0.0)) if order.reduce_only else size


@compiled
def label_entry(book: Book, order: Record, entry_index: int, reason: int | np.int64) -> None:
    """Write into a journal entry which order it is about, and how much of that goes on waiting."""
    if len(book.journal):
        entry = book.journal[entry_index]
        entry.order, entry.kind, entry.reason, entry.cause = order.id, order.kind, reason, 0
        entry.limit, entry.stop = order.limit, order.stop
        entry.left = 0.0 if order.ending else order.quantity


@compiled
def post_outcome(book: Book, order: Record, reason: int | np.int64) -> None:
    """Journal something that happened to an order without a fill."""
    post(book, book.positions[max(order.slot, 0)], Event.TRADE, 0.0, 0.0, 0.0)
    if len(book.journal):
        index = book.account.entries - 1
        label_entry(book, order, index, reason)
        book.journal[index].wanted = order.quantity
        if order.slot < 0:
            book.journal[index].column = -1


@compiled
def note_once(book: Book, order: Record, reason: int | np.int64) -> None:
    """Journal why an order could not fill, unless that is what last held it up."""
    if order.refused != reason:
        order.refused = reason
        post_outcome(book, order, reason)


@compiled
def settle_orders(book: Book, orders: Any, row: Records) -> None:
    """Check the new orders against this row's closes, and then journal and remove all orders that have ended."""
    account = book.account
    for index in range(len(orders)):
        order = orders[index]
        if order.is_new and not order.ending:
            position = book.positions[order.slot]
            order.ending = account.halted or position.forced
            if not order.ending:
                _accept(book, orders, index, row[position.column].mark)
    for index in range(len(orders)):
        _finish(book, orders, index)
    kept = 0
    for index in range(len(orders)):
        if not orders[index].ending:
            if kept < index:
                orders[kept] = orders[index]
            kept += 1
    account.orders = kept


@compiled
def _accept(book: Book, orders: Records, first: int, close: float) -> None:
    """Put the prices of a new order and its exits on their ticks, and refuse them all if one is unusable."""
    entry = orders[first]
    position, group = book.positions[entry.slot], group_of(orders, first)
    entry.quantity = round_quantity(entry.quantity)
    refusal = 0 if entry.is_exit or entry.quantity else Reason.LOT_SIZE.value
    for index in group:
        order = orders[index]
        limit, stop = order.limit, order.stop
        order.limit, order.stop = on_tick(position, limit, -order.side), on_tick(position, stop, order.side)
        order.is_rounded = max(abs(order.limit - limit), abs(order.stop - stop)) > _ROUNDING_NOISE * max(limit, stop)
        order.is_new, order.day = False, book.account.day
        if order.is_exit and not entry.is_exit:
            price = entry.limit or entry.stop or close
            is_wrong = (stop and order.side * (order.stop - price) <= 0) or (
                limit and order.side * (order.limit - price) >= 0
            )
        else:
            is_wrong = (stop and is_beyond(close, order.stop, order.side)) or (
                limit and order.is_exit and is_beyond(close, order.limit, -order.side)
            )
            trail_from(order, position, close)
        has_no_stop = (stop or (order.trail_amount and close > 0)) and not order.stop
        if (limit and not order.limit) or has_no_stop:
            refusal = Reason.BAD_PRICE.value
        elif is_wrong and not refusal:
            refusal = Reason.WRONG_SIDE.value
    for index in group:
        order = orders[index]
        order.ending = refusal
        if order.is_rounded and not refusal:
            post_outcome(book, order, Reason.ROUNDED_TO_TICK.value)
    for index in range(first if entry.covers_position and not refusal else 0):
        earlier = orders[index]
        if earlier.covers_position and earlier.slot == entry.slot and not earlier.ending:
            earlier.ending = Reason.REPLACED.value


@compiled
def _finish(book: Book, orders: Records, index: int) -> None:
    """Size an exit to its position, end an order that has nothing to reduce, and journal an order's end."""
    order, first = orders[index], orders[group_of(orders, index).start]
    has_entry = order.is_exit and not first.is_exit and not first.ending
    if order.reduce_only:
        position = book.positions[order.slot]
        size = open_quantity(order, position)
        if order.is_exit and not order.ending and (size or has_entry or order.covers_position):
            order.quantity = order.side * size + 0.0
        awaits_request = position.request and (order.covers_position or not order.is_exit)
        if not (size or order.ending or has_entry or awaits_request):
            order.ending = Reason.NO_POSITION.value
    # The journal has the end of a filled order already, and an exit that never had a quantity goes with its entry.
    is_unused = order.is_exit and not (order.quantity or order.covers_position or has_entry)
    if order.ending and order.ending != Reason.FILLED and not is_unused:
        post_outcome(book, order, order.ending)


@compiled
def begin_bar(book: Book, orders: Records, row: Records, rates: Records) -> None:
    """End the orders that cannot trade in this bar or later, and adjust the rest for its dividends and splits."""
    account = book.account
    for order in orders:
        position = book.positions[order.slot]
        bar = row[position.column]
        position.bar_volume = position.late = 0.0
        if bar.dividend or bar.split != 1:
            _adjust(account, order, position, bar)
        if account.day >= position.delisted:
            order.ending = Reason.DELISTED.value
        elif order.halted or position.forced:
            order.ending = order.halted or position.forced
        elif order.has_begun and order.valid == Validity.DAY and account.day != order.day:
            order.ending = Reason.EXPIRED.value
        elif not order.has_begun and (bar.open > 0 or account.day != order.day):  # not in the hours after a close
            order.has_begun, order.day = True, account.day
            if position.has_price_limit and bar.open > 0 and not (order.is_exit or order.ending):
                _check_band(book, order, position, bar, rates[position.board])


@compiled
def _adjust(account: Record, order: Record, position: Record, bar: Record) -> None:
    # As under FINRA Rule 5330, a dividend lowers only the prices that its drop would otherwise reach.
    has_stop = order.stop > 0
    dividend = bar.dividend if has_stop == (order.side < 0) else 0.0
    limit, stop = order.limit, order.stop
    order.limit = on_tick(position, (limit - dividend) / bar.split, -order.side) if limit else 0.0
    order.stop = on_tick(position, (stop - dividend) / bar.split, order.side) if stop else 0.0
    if (limit and not order.limit) or (stop and not order.stop):
        order.ending = Reason.BAD_PRICE.value
    if bar.split != 1:
        order.trail_amount /= bar.split
        order.filled = round_quantity(order.filled * bar.split)
        order.quantity = round_holding(account, order.quantity * bar.split)
        if not (order.quantity or order.is_exit):
            order.ending = Reason.LOT_SIZE.value


@compiled
def _check_band(book: Book, order: Record, position: Record, bar: Record, rates: Record) -> None:
    """Refuse an order priced outside its first day's limits, unless it may wait for a day that can reach it."""
    limit_side = lies_outside_band(book.account, position, bar, rates, order.limit)
    if limit_side or lies_outside_band(book.account, position, bar, rates, order.stop):
        if order.valid == Validity.GTC and (limit_side != order.side or order.stop):
            note_once(book, order, Reason.OUTSIDE_PRICE_LIMITS.value)
        else:
            order.ending = Reason.OUTSIDE_PRICE_LIMITS.value


@compiled
def end_bar(book: Book, orders: Records, row: Records) -> None:
    """Move the trailing stops after this bar's best prices, and end the orders that a halt or their time ends."""
    account = book.account
    for order in orders:
        position = book.positions[order.slot]
        bar = row[position.column]
        trails = (order.trail or order.trail_amount) and not order.triggered and open_quantity(order, position)
        if order.ending:
            continue
        if account.halted or position.forced:
            order.ending = account.halted or position.forced
        elif order.valid == Validity.BAR or (order.valid == Validity.DAY and account.has_daily_bars):
            order.ending = Reason.EXPIRED.value
        elif trails and untradable_reason(bar, order.side) == Reason.NONE:
            # The bar's best price may have come before an entry that filled within it.
            trail_from(order, position, bar.close if order.late else sound_extreme(account, bar, -order.side))
