"""The part of `why`'s screen that shows each order as it was placed, and what became of it."""

from typing import Any

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table

from paperdesk.errors import join_names
from paperdesk.reporting.orders import describe_outcome, describe_status
from paperdesk.reporting.text import price, quantity, short_label

from ..output import plain

Rows = list[dict[str, Any]]

_MAX_ORDERS = _MAX_EVENTS = 12
_VALIDITIES = {"bar": "for one bar", "day": "for the day", "gtc": "until cancelled"}
_EXPLANATIONS = {
    "bad price": "a price must be above 0, and a fraction between 0 and 1",
    "wrong side": "its stop or target was already passed at the close, or at its entry's price",
    "outside price limits": "the day's price limits do not allow its price",
    "too many orders": "the account has as many waiting orders as it may",
    "replaced": "newer exits cover the position",
    "other exit": "the other exit closed the position",
    "exit reached": "one of its exits was reached",
    "no position": "nothing was left for it to close",
}


def placed_orders(orders: Rows) -> list[RenderableType]:
    """Return a line for each order and exit that a decision placed, with its events below it."""
    parts: list[RenderableType] = []
    for order in orders[:_MAX_ORDERS]:
        parts += [plain(f"{order['symbol']} #{order['id']}: {_as_placed(order)}"), Padding.indent(_events(order), 2)]
    return parts + _rest(orders)


def cancellations(cancel: list[int | str], outcomes: Rows) -> list[RenderableType]:
    """Return a line that names what a decision cancelled, and one for each order that it ended or could not end."""
    named = [f"all orders of {each}" if isinstance(each, str) else f"#{each}" for each in cancel]
    lines = [f"cancel {join_names(named)}"] if cancel else []
    lines += [f"{trade['symbol']} {describe_outcome(trade)}".lstrip() for trade in outcomes[:_MAX_ORDERS]]
    return [*map(plain, lines), *_rest(outcomes)]


def earlier_orders(orders: Rows) -> list[RenderableType]:
    """Return a line for each order that waits from an earlier decision."""
    lines = (f"{order['symbol']} #{order['id']}: {order['kind']}, {_state(order)}" for order in orders[:_MAX_ORDERS])
    return [*map(plain, lines), *_rest(orders)]


def _rest(rows: Rows) -> list[RenderableType]:
    more = len(rows) - _MAX_ORDERS
    return [plain(f"and {more:,} more, which --symbol or --json shows")] if more > 0 else []


def _as_placed(order: dict[str, Any]) -> str:
    """Return an order's terms as the agent gave them, such as "buy 100, limit 99, until cancelled"."""
    terms, kind = order["placed"], order["kind"]
    if kind == "stop loss":
        parts = ["stop loss", *_prices({"at": terms.get("stop_loss"), "trail": terms.get("trailing_stop")})]
    elif kind == "take profit":
        parts = ["take profit", *_prices({"at": terms["take_profit"]})]
    else:
        size = f"{'sell' if terms['quantity'] < 0 else 'buy'} {quantity(abs(terms['quantity']))}"
        validity = _VALIDITIES[terms.get("valid") or ("gtc" if kind == "trailing stop" else "day")]
        parts = [size, *(_prices(terms) or ["at market"]), validity, *["reduce only"] * terms.get("reduce_only", False)]
        return ", ".join(parts)
    whole = [] if "quantity" in terms else ["for the whole position", _VALIDITIES[terms.get("valid", "gtc")]]
    return ", ".join([" ".join(parts), *whole])


def _prices(terms: dict[str, Any]) -> list[str]:
    words = {"at": "at", "stop": "stop", "limit": "limit", "trail": "trailing by", "trail_amount": "trailing by"}
    return [
        f"{word} {_number(terms[key], is_fraction=key == 'trail')}"
        for key, word in words.items()
        if terms.get(key) is not None
    ]


def _number(value: float | str, is_fraction: bool = False) -> str:
    if isinstance(value, str):  # a refused "nan" or "inf"
        return value
    return f"{value * 100:.6g}%" if is_fraction else f"{value:,.10g}"


def _events(order: dict[str, Any]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    events = order["events"]
    if events[_MAX_EVENTS:]:
        grid.add_row("", f"{len(events) - _MAX_EVENTS:,} earlier events, which --json lists")
    for event in events[-_MAX_EVENTS:]:
        grid.add_row(short_label(event["time"]), plain(_event(event)))
    if order["waiting"]:
        grid.add_row("now", plain(f"waits to {_state(order['waiting'])}"))
    elif all(event["reason"] == "rounded to tick" for event in events):
        grid.add_row("", "ended with its entry, of which nothing had filled")
    return grid


def _event(event: dict[str, Any]) -> str:
    if event["quantity"]:
        side = "bought" if event["quantity"] > 0 else "sold"
        cut = f", {describe_status(event)}" if event["reason"] else ""
        return f"{side} {quantity(abs(event['quantity']))} at {price(event['price'])}{cut}"
    if event["reason"] == "rounded to tick":
        return f"rounded to the tick: {', '.join(_prices(event))}"
    explanation = _EXPLANATIONS.get(event["reason"])
    return f"{describe_status(event)} ({explanation})" if explanation else describe_status(event)


def _state(order: dict[str, Any]) -> str:
    """Return what a waiting order will do, such as "sell 100, stop 95"."""
    size = quantity(abs(order["quantity"])) if order["quantity"] else "once there is a position"
    remarks = ["triggered"] * order["triggered"] + [f"last held up by {order['reason']}"] * bool(order["reason"])
    return ", ".join([f"{order['side']} {size}", *_prices(order), *remarks])
