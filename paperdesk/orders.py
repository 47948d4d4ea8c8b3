"""An order that an agent places to wait for its price, and the same order as the agent sees it while it waits."""

from typing import Any, Literal, NamedTuple


class Order(NamedTuple):
    """An order to buy (positive) or sell (negative) a `quantity`, which waits until its price is reached.

    Its own price is a `limit`, a `stop`, both, or a stop that trails the best price by a fraction (`trail`) or by an
    amount (`trail_amount`). Without any, it trades at the next open. It is `valid` for one "bar", a "day", or until
    cancelled ("gtc"). The default is "gtc" for a trailing stop, and "day" for any other order.

    Its exits close what it has filled: at a `stop_loss` price, a `take_profit` price, or a `trailing_stop` that is a
    fraction from the best price. Without a quantity, the order is only its exits, and they cover the whole position.
    """

    quantity: float | None = None
    limit: float | None = None
    stop: float | None = None
    trail: float | None = None
    trail_amount: float | None = None
    valid: Literal["bar", "day", "gtc"] | None = None
    stop_loss: float | None = None
    take_profit: float | None = None
    trailing_stop: float | None = None
    reduce_only: bool = False  # it never opens a position, and ends when there is none to reduce

    def given(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, by name."""
        return {name: value for name, value in self._asdict().items() if value is not self._field_defaults[name]}


class WaitingOrder(NamedTuple):
    """An order that waits at the broker, with its prices as they stand for the next bar."""

    id: int
    symbol: str
    kind: str  # "market", "limit", "stop", "stop limit", "trailing stop", "stop loss" or "take profit"
    side: str  # "buy" or "sell"
    quantity: float  # signed, and still to fill; 0 for an exit whose entry has not filled
    filled: float
    limit: float | None
    stop: float | None
    valid: str
    triggered: bool  # its stop has been reached
    group: int | None  # the first id of an entry and its exits, which all of them share
