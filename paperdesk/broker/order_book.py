"""Writes an agent's orders and cancellations into the broker's records, and reads back those that wait."""

import struct
from collections.abc import Callable, Iterable
from operator import indexOf
from typing import Any

import numpy as np

from ..orders import Order, WaitingOrder
from .dtypes import ORDER, ORDER_GIVEN, ORDER_STATE
from .enums import OrderKind, Reason, RequestKind, Validity, display_name

MAX_WAITING_ORDERS = 5_000  # in one account, where each exit counts as one
_NEARLY_FULL = MAX_WAITING_ORDERS - 3
_MAX_PRICE = 1e15
_PLAIN_NUMBERS = frozenset([float, int, np.float64])
_KIND_NAMES = [display_name(kind) for kind in OrderKind]
_VALIDITY_NAMES = [display_name(validity) for validity in Validity]
# Plain integers, which numpy stores several times faster than an enum's members.
_VALIDITIES = {display_name(validity): validity.value for validity in Validity}
_MARKET, _LIMIT, _STOP, _STOP_LIMIT, _TRAILING_STOP, _STOP_LOSS, _TAKE_PROFIT = map(int, list(OrderKind)[1:])
_CANCELLED = Reason.CANCELLED.value
_new_tuple: Any = tuple.__new__  # makes a named tuple in half of its constructor's time
_SIZE = ORDER.itemsize
_SHOWN = ["id", "slot", "kind", "side", "quantity", "filled", "limit", "stop", "valid", "triggered", "group"]


def _packer(*names: str) -> Callable[..., None]:
    """Return a function of (bytes, offset, *values) that writes a record with these fields, and zero in the others.

    It is several times faster than assigning the fields. The names must be in the record's order.
    """
    fields: Any = ORDER.fields
    layout = ""
    for name in names:
        kind, offset = fields[name]
        layout += f"{offset - struct.calcsize(layout)}x{kind.char}"
    return struct.Struct(f"{layout}{_SIZE - struct.calcsize(layout)}x").pack_into


_pack_record = _packer(*ORDER_GIVEN)
_pack_limit = _packer("id", "slot", "kind", "side", "quantity", "limit", "valid", "is_new")
_pack_cancellation = _packer("id", "slot", "ending")


class OrderBook:
    """The waiting orders of a broker's first account, oldest first. The accounts of a training have none.

    The engine checks and journals each change before the next bar, or at once in `Broker.advance(0)`.
    """

    def __init__(self, accounts: np.ndarray, positions: np.ndarray) -> None:
        self.has_changes = False  # that the engine has yet to see
        self._positions = positions[0]
        self._count, self._last_id = accounts["orders"].data, accounts["last_order_id"].data
        self._use(np.zeros(0, ORDER))

    def __len__(self) -> int:
        return self._count[0]

    @property
    def last_id(self) -> int:
        """The id of the newest order that was ever placed, or 0."""
        return self._last_id[0]

    def waiting(self, symbols: tuple[str, ...]) -> list[WaitingOrder]:
        """Return the waiting orders, given the symbol of each slot."""
        if not self._count[0]:
            return []
        return [
            _new_tuple(
                WaitingOrder,
                (
                    number,
                    symbols[slot],
                    _KIND_NAMES[kind],
                    "buy" if side > 0 else "sell",
                    quantity,
                    filled,
                    limit or None,
                    stop or None,
                    _VALIDITY_NAMES[valid],
                    triggered,
                    group or None,
                ),
            )
            for number, slot, kind, side, quantity, filled, limit, stop, valid, triggered, group in (
                self._shown[: self._count[0]].tolist()
            )
        ]

    def states(self) -> list[tuple[Any, ...]]:
        """Return each waiting order's slot, followed by its values of ORDER_STATE."""
        return self.records[["slot", *ORDER_STATE]][: len(self)].tolist()

    def restore(self, states: list[tuple[Any, ...]], last_id: int) -> None:
        """Replace the waiting orders with these `states`, and number later ones after `last_id`."""
        self._use(np.zeros(len(states), ORDER))
        for index, state in enumerate(states):
            self.records[["slot", *ORDER_STATE]][index] = tuple(state)
        self._count[0], self._last_id[0] = len(states), last_id

    def place(self, slot: int, order: Order) -> None:
        """Add an order and its exits, each with the next id. The engine refuses them all if one is unusable."""
        quantity, limit, stop, trail, trail_amount, valid, stop_loss, take_profit, trailing_stop, reduce_only = order
        has_stop_loss = stop_loss is not None or trailing_stop is not None
        has_exits = has_stop_loss or take_profit is not None
        side = self._coming_side(slot) if quantity is None else -1 if quantity < 0 else 1
        refusal = 0
        if not (
            (limit is None or 0 < limit < _MAX_PRICE)
            and (stop is None or 0 < stop < _MAX_PRICE)
            and (trail is None or 0 < trail < 1)
            and (trail_amount is None or 0 < trail_amount < _MAX_PRICE)
            and (stop_loss is None or 0 < stop_loss < _MAX_PRICE)
            and (take_profit is None or 0 < take_profit < _MAX_PRICE)
            and (trailing_stop is None or 0 < trailing_stop < 1)
        ):
            refusal = Reason.BAD_PRICE
            limit = stop = trail = trail_amount = stop_loss = take_profit = trailing_stop = None
        elif self._count[0] > _NEARLY_FULL:
            added = (quantity is not None) + has_stop_loss + (take_profit is not None)
            staying = self._endings[: self._count[0]].tolist().count(0)
            refusal = Reason.TOO_MANY_ORDERS if staying + added > MAX_WAITING_ORDERS else 0

        number = self._last_id[0] + 1
        group = number if has_exits else 0
        if quantity is not None:
            kind = kind_of(order)
            validity = _VALIDITIES[valid or ("gtc" if kind == _TRAILING_STOP else "day")]
            self._last_id[0] = number
            offset = self._next_offset()
            _pack_record(
                self._bytes, offset, number, group, slot, kind, side, quantity,
                limit or 0.0, stop or 0.0, trail or 0.0, trail_amount or 0.0,
                validity, reduce_only, False, False, refusal, True,
            )  # fmt: skip
        if has_exits:
            terms = _VALIDITIES[(quantity is None and valid) or "gtc"], True, True, quantity is None, refusal, True
            if has_stop_loss:
                self._add_exit(group, slot, _STOP_LOSS, -side, 0, 0, stop_loss or 0, trailing_stop or 0, 0, *terms)
            if order.take_profit is not None:
                self._add_exit(group, slot, _TAKE_PROFIT, -side, 0, take_profit or 0, 0, 0, 0, *terms)

    def place_limit(self, slot: int, order: Any) -> bool:
        """Place `order` and return True if it is plainly a sound limit order and no more. Else leave it to `place`.

        An agent may renew its limits on every bar, and this takes half the time of the full checks and `place`.
        """
        count = self._count[0]
        if type(order) is not Order or count >= self._quick_room:
            return False
        fields: Any = order[:]  # a plain tuple unpacks faster
        quantity, limit, stop, trail, trail_amount, valid, stop_loss, take_profit, trailing_stop, reduces = fields
        if not (
            stop is trail is trail_amount is stop_loss is take_profit is trailing_stop is None
            and reduces is False
            and type(quantity) in _PLAIN_NUMBERS
            and type(limit) in _PLAIN_NUMBERS
            and 0.0 < limit < _MAX_PRICE
            and abs(quantity) < _MAX_PRICE
            and (valid is None or (type(valid) is str and valid in _VALIDITIES))
        ):
            return False
        self._last_id[0] = number = self._last_id[0] + 1
        self._count[0], self.has_changes = count + 1, True
        side, validity = -1 if quantity < 0 else 1, _VALIDITIES[valid or "day"]
        _pack_limit(self._bytes, count * _SIZE, number, slot, _LIMIT, side, quantity, limit, validity, True)
        return True

    def cancel(self, number: int, slot: int = -1) -> None:
        """Cancel the order with this id. If none waits, the journal says so, under the symbol of `slot` if given."""
        try:
            index = indexOf(self._ids[: self._count[0]], number)
        except ValueError:
            reason = Reason.ALREADY_ENDED if 0 < number <= self.last_id else Reason.UNKNOWN_ORDER
            offset = self._next_offset()
            _pack_cancellation(self._bytes, offset, number, slot, reason)
        else:
            self._endings[index] = self._endings[index] or _CANCELLED
            self.has_changes = True

    def cancel_in(self, slot: int) -> None:
        """Cancel every order in this slot."""
        self._cancel_where(slot.__eq__)

    def cancel_outside(self, requests: Iterable[tuple[int, object]]) -> None:
        """Cancel every order whose slot has none of these requests."""
        if self._count[0]:
            named = {slot for slot, _ in requests}
            self._cancel_where(lambda slot: slot not in named)

    def _cancel_where(self, is_chosen: Callable[[int], bool]) -> None:
        for index, slot in enumerate(self._slots[: self._count[0]].tolist()):
            if is_chosen(slot) and not self._endings[index]:
                self._endings[index] = _CANCELLED
                self.has_changes = True

    def _coming_side(self, slot: int) -> int:
        """Return 1 or -1 for the side of the position that the slot's waiting request, if any, leads to."""
        held, request, amount = self._positions[slot][["quantity", "request", "amount"]].item()
        coming = held + amount if request == RequestKind.ORDER else amount if request else held
        return -1 if (coming or held) < 0 else 1

    def _add_exit(self, *values: Any) -> None:
        self._last_id[0] += 1
        offset = self._next_offset()
        _pack_record(self._bytes, offset, self._last_id[0], *values)

    def _next_offset(self) -> int:
        """Count one more record, making room for it if need be, and return where its bytes begin."""
        count = self._count[0]
        if count == self._capacity:
            self._use(np.concatenate([self.records, np.zeros(count + 8, ORDER)], dtype=ORDER))
        self._count[0] = count + 1
        self.has_changes = True
        return count * _SIZE

    def _use(self, records: np.ndarray) -> None:
        # These views are kept because making one takes longer than placing an order.
        self.records, self._capacity = records, len(records)
        self._quick_room = min(len(records), MAX_WAITING_ORDERS)
        self._bytes, self._shown = records.view(np.uint8).data, records[_SHOWN]
        self._ids, self._slots, self._endings = records["id"].data, records["slot"].data, records["ending"].data


def kind_of(order: Order) -> int:
    """Return the OrderKind of an order, leaving its exits aside."""
    if order.trail is not None or order.trail_amount is not None:
        return _TRAILING_STOP
    if order.stop is not None:
        return _STOP if order.limit is None else _STOP_LIMIT
    return _MARKET if order.limit is None else _LIMIT
