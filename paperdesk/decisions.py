"""The decisions that an agent can return.

Requests are sized at this bar's close, and fill at the next bar's open. An `Order` waits until its price is reached.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

from .broker.enums import Request, RequestKind
from .orders import Order, WaitingOrder

Reasons = Mapping[str, Any]
NewOrders = Mapping[str, Order | Sequence[Order]]
Cancelled = WaitingOrder | int | str  # an order, its id, or a symbol for all of its orders
Cancels = Cancelled | Iterable[Cancelled]
_ORDER, _POSITION, _WEIGHT = RequestKind.ORDER, RequestKind.POSITION, RequestKind.WEIGHT
_SEQUENCES = tuple, list
_new_tuple: Any = tuple.__new__  # makes a named tuple in half of its constructor's time


class Decision:
    """An agent's requests to the broker by symbol, with the `note` and the reasons that the `why` command shows.

    `because` holds numbers, text, small dicts of numbers, or arrays with a value for each symbol.
    With `together`, all requests fill or none does. With `closes_others`, every other position is closed.
    With `unlevered`, purchases stop when cash runs out, even where the market would lend.
    The waiting orders in `cancel` are withdrawn, and then the new `orders` are placed.
    """

    __slots__ = (
        "because",
        "cancel",
        "closes_others",
        "note",
        "orders",
        "request_kind",
        "together",
        "unlevered",
        "wanted",
    )

    # Making a Request takes longer than filling it, so a decision whose requests are of one kind keeps their amounts.
    wanted: Mapping[str, Any]  # by symbol, an amount of `request_kind`, or a Request if that is None
    request_kind: RequestKind | None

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
        self.wanted, self.request_kind = requests, None
        self.note = note
        self.because = because or {}
        self.together = together
        self.closes_others = closes_others
        self.unlevered = unlevered
        self.orders = _each_order(orders) if orders else ()
        self.cancel = () if cancel is None else _each_cancelled(cancel)

    @property
    def requests(self) -> Mapping[str, Request]:
        """The request for each symbol."""
        if kind := self.request_kind:
            self.requests = {symbol: _new_tuple(Request, (kind, amount)) for symbol, amount in self.wanted.items()}
        return self.wanted

    @requests.setter
    def requests(self, requests: Mapping[str, Request]) -> None:
        self.wanted, self.request_kind = requests, None


class Wait(Decision):
    """A decision to ask for nothing new. The broker keeps working toward earlier position and weight targets."""

    __slots__ = ()

    def __init__(self, note: str = "", because: Reasons | None = None) -> None:
        super().__init__({}, note, because)


class WaitForGood(Wait):
    """A Wait with the promise that the agent will never ask for anything again, so that a replay may stop asking it."""

    __slots__ = ()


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
        self.wanted = amounts = {}
        self.request_kind = _ORDER
        self.orders = orders = []
        for symbol, wanted in quantities.items():
            if type(wanted) is Order:
                orders.append((symbol, wanted))
            elif isinstance(wanted, _SEQUENCES):
                orders += _each_order({symbol: wanted})
            else:
                amounts[symbol] = wanted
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
        Decision.__init__(self, _copied(quantities), note, because, together, False, False, orders, cancel)
        self.request_kind = _POSITION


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
        shares = weights.values()
        unlevered = not shares or (min(shares) >= 0 and sum(shares) <= 1 + 1e-9)
        Decision.__init__(self, _copied(weights), note, because, together, not keep_others, unlevered, orders, cancel)
        self.request_kind = _WEIGHT

    @classmethod
    def equal(cls, symbols: Iterable[str], note: str = "", because: Reasons | None = None) -> Self:
        """Return a decision to hold these symbols in equal parts, and nothing else."""
        chosen = list(symbols)
        return cls(dict.fromkeys(chosen, 1 / max(len(chosen), 1)), note, because)


def _copied(amounts: Mapping[str, float]) -> dict[str, Any]:
    return amounts.copy() if type(amounts) is dict else dict(amounts.items())


class LazyReasons(Mapping[str, Any]):
    """A decision's reasons, computed when they are first read. The daemon reads them at once, and a replay never."""

    def __init__(self, compute: Callable[[], Reasons]) -> None:
        self._compute = compute

    @cached_property
    def _reasons(self) -> Reasons:
        return self._compute()

    def __getitem__(self, name: str) -> Any:
        return self._reasons[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._reasons)

    def __len__(self) -> int:
        return len(self._reasons)

    def __bool__(self) -> bool:
        return True  # without computing them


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
