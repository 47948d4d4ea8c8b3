"""What an agent can answer. Requests are sized at this bar's close, and filled at the next bar's open."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from .broker.enums import Request, RequestKind

Reasons = Mapping[str, Any]


class Decision:
    """Requests by symbol, with what `why` will show for them.

    `because` holds numbers, text, small dicts of numbers, or arrays with a value for each symbol.
    With `together`, all requests fill or none does. With `unlevered`, purchases stop when cash runs out,
    even where the market would lend.
    """

    __slots__ = ("because", "closes_others", "note", "requests", "together", "unlevered")

    def __init__(
        self,
        requests: Mapping[str, Request],
        note: str = "",
        because: Reasons | None = None,
        together: bool = False,
        closes_others: bool = False,
        unlevered: bool = False,
    ) -> None:
        self.requests, self.note, self.because = requests, note, because or {}
        self.together, self.closes_others, self.unlevered = together, closes_others, unlevered


class Wait(Decision):
    """Ask for nothing new. Standing targets still stand."""

    __slots__ = ()

    def __init__(self, note: str = "", because: Reasons | None = None) -> None:
        super().__init__({}, note, because)


class Orders(Decision):
    """Buy or sell signed quantities. What does not fill at the next open lapses."""

    __slots__ = ()

    def __init__(
        self,
        quantities: Mapping[str, float],
        note: str = "",
        because: Reasons | None = None,
        together: bool = False,
    ) -> None:
        super().__init__(_each(RequestKind.ORDER, quantities), note, because, together)


class Positions(Decision):
    """Hold these quantities. Other symbols are left as they are."""

    __slots__ = ()

    def __init__(
        self,
        quantities: Mapping[str, float],
        note: str = "",
        because: Reasons | None = None,
        together: bool = False,
    ) -> None:
        super().__init__(_each(RequestKind.POSITION, quantities), note, because, together)


class Weights(Decision):
    """Hold these shares of equity, and nothing else unless `keep_others`."""

    __slots__ = ()

    def __init__(
        self,
        weights: Mapping[str, float],
        note: str = "",
        because: Reasons | None = None,
        together: bool = False,
        keep_others: bool = False,
    ) -> None:
        unlevered = min(weights.values(), default=0) >= 0 and sum(weights.values()) <= 1 + 1e-9
        super().__init__(_each(RequestKind.WEIGHT, weights), note, because, together, not keep_others, unlevered)

    @classmethod
    def equal(cls, symbols: Iterable[str], note: str = "", because: Reasons | None = None) -> Self:
        chosen = list(symbols)
        return cls(dict.fromkeys(chosen, 1 / max(len(chosen), 1)), note, because)


def _each(kind: RequestKind, amounts: Mapping[str, float]) -> dict[str, Request]:
    return {symbol: Request(kind, amount) for symbol, amount in amounts.items()}
