"""The decisions that an agent can return.

Requests are sized at this bar's close, and fill at the next bar's open. An `Order` waits until its price is reached.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from .broker.enums import Request, RequestKind
from .orders import Order, WaitingOrder

Reasons = Mapping[str, Any]
NewOrders = Mapping[str, Order | Sequence[Order]]
Cancelled = WaitingOrder | int | str  # an order, its id, or a symbol for all of its orders
Cancels = Cancelled | Iterable[Cancelled]
_ORDER = RequestKind.ORDER
_SEQUENCES = tuple, list
_new_tuple: Any = tuple.__new__  # makes a named tuple in half of its constructor's time


class Decision:
    """An agent's requests to the broker by symbol, with the `note` and the reasons that the `why` command shows.

    `because` holds numbers, text, small dicts of numbers, or arrays with a value for each symbol.
    With `together`, all requests fill or none does. With `closes_others`, every other position is closed.
    With `unlevered`, purchases stop when cash runs out, even where the market would lend.
    The waiting orders in `cancel` are withdrawn, and then the new `orders` are placed.
    """

    __slots__ = ("because", "cancel", "closes_others", "note", "orders", "requests", "together", "unlevered")

    def __init__(
        self,
        requests: Mapping[str, Request],
        note: str = "",
        because: Reasons | None = None,
        together: bool = False,
        closes_others: bool = False,
        unlevered: bool = False,
        orders: NewOrders | None = None,
        cancel: Cancels | None = None,
    ) -> None:
        self.requests = requests
        self.note = note
        self.because = because or {}
        self.together = together
        self.closes_others = closes_others
        self.unlevered = unlevered
        self.orders = _each_order(orders) if orders else ()
        self.cancel = () if cancel is None else _each_cancelled(cancel)


class Wait(Decision):
    """A decision to ask for nothing new. The broker keeps working toward earlier position and weight targets."""

    __slots__ = ()

    def __init__(self, note: str = "", because: Reasons | None = None) -> None:
        super().__init__({}, note, because)


class Orders(Decision):
    """A decision to buy (positive) or sell (negative), with a number, an `Order` or a list of them for each symbol.

    A number is a quantity for the next open, and what does not fill there lapses.
    """

    __slots__ = ()

    def __init__(
        self,
        quantities: Mapping[str, float | Order | Sequence[Order]],
        note: str = "",
        because: Reasons | None = None,
        together: bool = False,
        cancel: Cancels | None = None,
    ) -> None:
        # This sets every field itself, since an agent may make one on every bar and the call would double the time.
        self.requests = requests = {}
        self.orders = orders = []
        for symbol, wanted in quantities.items():
            if type(wanted) is Order:
                orders.append((symbol, wanted))
            elif isinstance(wanted, _SEQUENCES):
                orders += _each_order({symbol: wanted})
            else:
                requests[symbol] = _new_tuple(Request, (_ORDER, wanted))
        self.note = note
        self.because = because or {}
        self.together = together
        self.closes_others = self.unlevered = False
        self.cancel = () if cancel is None else _each_cancelled(cancel)


class Cancel(Decision):
    """A decision to withdraw waiting orders: those of `account.orders`, their ids, or all those of a symbol."""

    __slots__ = ()

    def __init__(self, orders: Cancels, note: str = "", because: Reasons | None = None) -> None:
        super().__init__({}, note, because, cancel=orders)


class Positions(Decision):
    """A decision to trade until the account holds these quantities. Other symbols are left as they are."""

    __slots__ = ()

    def __init__(
        self,
        quantities: Mapping[str, float],
        note: str = "",
        because: Reasons | None = None,
        together: bool = False,
        orders: NewOrders | None = None,
        cancel: Cancels | None = None,
    ) -> None:
        requests = _requests(RequestKind.POSITION, quantities)
        super().__init__(requests, note, because, together, False, False, orders, cancel)


class Weights(Decision):
    """A decision to hold these fractions of equity. Other positions are closed, unless `keep_others` is set."""

    __slots__ = ()

    def __init__(
        self,
        weights: Mapping[str, float],
        note: str = "",
        because: Reasons | None = None,
        together: bool = False,
        keep_others: bool = False,
        orders: NewOrders | None = None,
        cancel: Cancels | None = None,
    ) -> None:
        unlevered = min(weights.values(), default=0) >= 0 and sum(weights.values()) <= 1 + 1e-9
        requests = _requests(RequestKind.WEIGHT, weights)
        super().__init__(requests, note, because, together, not keep_others, unlevered, orders, cancel)

    @classmethod
    def equal(cls, symbols: Iterable[str], note: str = "", because: Reasons | None = None) -> Self:
        """Return a decision to hold these symbols in equal parts, and nothing else."""
        chosen = list(symbols)
        return cls(dict.fromkeys(chosen, 1 / max(len(chosen), 1)), note, because)


def _requests(kind: RequestKind, amounts: Mapping[str, float]) -> dict[str, Request]:
    return {symbol: _new_tuple(Request, (kind, amount)) for symbol, amount in amounts.items()}


def _each_order(orders: Any) -> list[tuple[str, Order]]:
    """Return (symbol, order) pairs. What is no order is kept, for the step to name in its error."""
    pairs = []
    for symbol, wanted in orders.items():
        if isinstance(wanted, Order) or not isinstance(wanted, _SEQUENCES):
            pairs.append((symbol, wanted))
        else:
            pairs += [(symbol, order) for order in wanted]
    return pairs


def _each_cancelled(cancel: Any) -> list[Cancelled]:
    return list(cancel) if hasattr(cancel, "__iter__") and not isinstance(cancel, (WaitingOrder, str)) else [cancel]
