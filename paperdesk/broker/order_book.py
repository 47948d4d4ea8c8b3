"""Writes an agent's orders and cancellations into the broker's records, and reads back those that wait."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..orders import Order, WaitingOrder
from .dtypes import ORDER, ORDER_STATE
from .enums import OrderKind, Reason, RequestKind, Validity, display_name

MAX_WAITING_ORDERS = 5_000  # in one account, where each exit counts as one
_MAX_PRICE = 1e15
_KIND_NAMES = [display_name(kind) for kind in OrderKind]
_VALIDITY_NAMES = [display_name(validity) for validity in Validity]
# Plain integers, which numpy stores several times faster than an enum's members.
_VALIDITIES = {display_name(validity): validity.value for validity in Validity}
_MARKET, _LIMIT, _STOP, _STOP_LIMIT, _TRAILING_STOP, _STOP_LOSS, _TAKE_PROFIT = map(int, list(OrderKind)[1:])
_CANCELLED = Reason.CANCELLED.value
_GIVEN = [
    *("id", "group", "slot", "kind", "side", "quantity", "limit", "stop", "trail", "trail_amount", "valid"),
    *("reduce_only", "is_exit", "covers_position", "ending", "is_new"),
    *("filled", "refused", "has_begun", "triggered", "halted"),  # these begin at zero
]
_SHOWN = ["id", "slot", "kind", "side", "quantity", "filled", "limit", "stop", "valid", "triggered", "group"]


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
        return [
            WaitingOrder(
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
        exits = has_stop_loss + (take_profit is not None)
        side = self._coming_side(slot) if quantity is None else -1 if quantity < 0 else 1
        refusal = 0
        if not _has_usable_prices(order):
            refusal = Reason.BAD_PRICE
            limit = stop = trail = trail_amount = stop_loss = take_profit = trailing_stop = None
        elif self._is_full(exits + (quantity is not None)):
            refusal = Reason.TOO_MANY_ORDERS

        group = self._last_id[0] + 1 if exits else 0
        if quantity is not None:
            kind = kind_of(order)
            validity = _VALIDITIES[valid or ("gtc" if kind == _TRAILING_STOP else "day")]
            prices = limit or 0, stop or 0, trail or 0, trail_amount or 0
            self._add(group, slot, kind, side, quantity, *prices, validity, reduce_only, False, False, refusal)
        if exits:
            terms = _VALIDITIES[(quantity is None and valid) or "gtc"], True, True, quantity is None, refusal
            if has_stop_loss:
                self._add(group, slot, _STOP_LOSS, -side, 0, 0, stop_loss or 0, trailing_stop or 0, 0, *terms)
            if order.take_profit is not None:
                self._add(group, slot, _TAKE_PROFIT, -side, 0, take_profit or 0, 0, 0, 0, *terms)

    def cancel(self, number: int, slot: int = -1) -> None:
        """Cancel the order with this id. If none waits, the journal says so, under the symbol of `slot` if given."""
        ids = self._ids[: self._count[0]].tolist()
        if number in ids:
            index = ids.index(number)
            self._endings[index] = self._endings[index] or _CANCELLED
            self.has_changes = True
        else:
            reason = Reason.ALREADY_ENDED if 0 < number <= self.last_id else Reason.UNKNOWN_ORDER
            self._append(number, 0, slot, *[0] * 11, reason, False)

    def cancel_in(self, slots: Iterable[int], invert: bool = False) -> None:
        """Cancel every order in these slots, or with `invert` in all the others."""
        if count := self._count[0]:
            chosen = set(slots)
            for index, slot in enumerate(self._slots[:count].tolist()):
                if (slot in chosen) != invert:
                    self._endings[index] = self._endings[index] or _CANCELLED
            self.has_changes = True

    def _coming_side(self, slot: int) -> int:
        """Return 1 or -1 for the side of the position that the slot's waiting request, if any, leads to."""
        held, request, amount = self._positions[slot][["quantity", "request", "amount"]].item()
        coming = held + amount if request == RequestKind.ORDER else amount if request else held
        return -1 if (coming or held) < 0 else 1

    def _is_full(self, added: int) -> bool:
        count = self._count[0]
        if count + added <= MAX_WAITING_ORDERS:
            return False
        return count + added - int(np.count_nonzero(self._endings[:count])) > MAX_WAITING_ORDERS

    def _add(self, *values: Any) -> None:
        self._last_id[0] += 1
        self._append(self._last_id[0], *values, True)

    def _append(self, *values: Any) -> None:
        """Write the values of `_GIVEN` into the first free record."""
        count = self._count[0]
        if count == len(self.records):
            self._use(np.concatenate([self.records, np.zeros(count + 8, ORDER)], dtype=ORDER))
        self._given[count] = *values, 0, 0, False, False, 0
        self._count[0] = count + 1
        self.has_changes = True

    def _use(self, records: np.ndarray) -> None:
        # These views are kept because making one takes longer than placing an order.
        self.records, self._given, self._shown = records, records[_GIVEN], records[_SHOWN]
        self._ids, self._slots, self._endings = records["id"].data, records["slot"], records["ending"].data


def kind_of(order: Order) -> int:
    """Return the OrderKind of an order, leaving its exits aside."""
    if order.trail is not None or order.trail_amount is not None:
        return _TRAILING_STOP
    if order.stop is not None:
        return _STOP if order.limit is None else _STOP_LIMIT
    return _MARKET if order.limit is None else _LIMIT


def _has_usable_prices(order: Order) -> bool:
    for price in (order.limit, order.stop, order.trail_amount, order.stop_loss, order.take_profit):
        if price is not None and not 0 < price < _MAX_PRICE:
            return False
    return (order.trail is None or 0 < order.trail < 1) and (order.trailing_stop is None or 0 < order.trailing_stop < 1)
