"""The decisions that an agent can return. Requests are sized at this bar's close, and fill at the next bar's open."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from .broker.enums import Request, RequestKind

Reasons = Mapping[str, Any]


class Decision:
    """An agent's requests to the broker by symbol, with the `note` and the reasons that the `why` command shows.

    `because` holds numbers, text, small dicts of numbers, or arrays with a value for each symbol.
    With `together`, all requests fill or none does. With `closes_others`, every other position is closed.
    With `unlevered`, purchases stop when cash runs out, even where the market would lend.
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
        self.requests = requests
        self.note = note
        self.because = because or {}
        self.together = together
        self.closes_others = closes_others
        self.unlevered = unlevered


class Wait(Decision):
    """A decision to ask for nothing new. The broker keeps working toward earlier position and weight targets."""

    __slots__ = ()

    def __init__(self, note: str = "", because: Reasons | None = None) -> None:
        super().__init__({}, note, because)


class Orders(Decision):
    """A decision to buy (positive) or sell (negative) these quantities. What does not fill at the next open lapses."""

    __slots__ = ()

    def __init__(
        self, quantities: Mapping[str, float], note: str = "", because: Reasons | None = None, together: bool = False
    ) -> None:
        super().__init__(_requests(RequestKind.ORDER, quantities), note, because, together)


class Positions(Decision):
    """A decision to trade until the account holds these quantities. Other symbols are left as they are."""

    __slots__ = ()

    def __init__(
        self, quantities: Mapping[str, float], note: str = "", because: Reasons | None = None, together: bool = False
    ) -> None:
        super().__init__(_requests(RequestKind.POSITION, quantities), note, because, together)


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
    ) -> None:
        unlevered = min(weights.values(), default=0) >= 0 and sum(weights.values()) <= 1 + 1e-9
        super().__init__(_requests(RequestKind.WEIGHT, weights), note, because, together, not keep_others, unlevered)

    @classmethod
    def equal(cls, symbols: Iterable[str], note: str = "", because: Reasons | None = None) -> Self:
        """Return a decision to hold these symbols in equal parts, and nothing else."""
        chosen = list(symbols)
        return cls(dict.fromkeys(chosen, 1 / max(len(chosen), 1)), note, because)


def _requests(kind: RequestKind, amounts: Mapping[str, float]) -> dict[str, Request]:
    return {symbol: Request(kind, amount) for symbol, amount in amounts.items()}
