"""Orders and their outcomes in words, for the screens and the daily digest."""

from typing import Any

from .text import price, quantity, rough_money

TICKET_HEADINGS = "Side", "Quantity", "Symbol", "Name", "Last", "Value", "Remark"
WAITING_HEADINGS = "Id", "Side", "Quantity", "Symbol", "Name", "Order", "Last", "Value", "Remark"
# The status of a waiting order's entry that has no fill, where its reason decides that.
_STATUSES = {
    "expired": "expired",
    "replaced": "replaced",
    "rounded to tick": "rounded to tick",
    **dict.fromkeys(["already ended", "unknown order"], "not cancelled"),
    **dict.fromkeys(["cancelled", "other exit", "exit reached", "no position", "delisted"], "cancelled"),
    **dict.fromkeys(["flatten", "drawdown halt", "margin call", "stop loss", "take profit"], "cancelled"),
}


def order_status(trade: dict[str, Any]) -> str:
    """Return "filled", "cut" or "refused" for an entry of the journal.

    That of a waiting order may also be "held up", "expired", "cancelled", "not cancelled", "replaced" or
    "rounded to tick".
    """
    if trade["quantity"] or not trade["reason"]:
        return "cut" if trade["reason"] else "filled"
    if trade["reason"] in _STATUSES and (trade.get("kind") or _STATUSES[trade["reason"]] == "not cancelled"):
        return _STATUSES[trade["reason"]]
    return "held up" if trade.get("left") else "refused"


def describe_status(trade: dict[str, Any]) -> str:
    """Return an entry's status with its reason, such as "filled" or "cut: volume"."""
    status = order_status(trade)
    return status if trade["reason"] in ("", status) else f"{status}: {trade['reason']}"


def describe_outcome(trade: dict[str, Any]) -> str:
    """Return what became of a past order, such as "cut: volume" or, for a waiting order, "filled (stop loss #7)"."""
    subject = f"{trade['kind']} #{trade['order']}".lstrip() if trade.get("order") else trade["cause"]
    return f"{describe_status(trade)} ({subject})" if subject else describe_status(trade)


def describe_terms(order: dict[str, Any]) -> str:
    """Return an order's kind with its prices, such as "stop 95, limit 94.5", or "" for a plain request."""
    kind, stop, limit = order["kind"], order["stop"], order["limit"]
    if stop and limit:
        return f"{kind.removesuffix(' limit')} {_exact(stop)}, limit {_exact(limit)}"
    return f"{kind} {_exact(stop or limit)}" if stop or limit else kind


def _exact(amount: float) -> str:
    """Format an order's price with all its digits, since a user may copy it."""
    return f"{amount:,.10g}" if amount >= 1e-4 else f"{amount:.14f}".rstrip("0")


def trades_at_open(order: dict[str, Any]) -> bool:
    """Return whether one of the next orders belongs on the ticket, since it waits for no price."""
    return order["kind"] in ("", "market")


def ticket_row(order: dict[str, Any]) -> list[str]:
    """Return a request's cells under TICKET_HEADINGS. One that is blocked shows the quantity that it wants."""
    size = quantity(order["quantity"] or abs(order["wanted"]))
    cut = order["cut"] and f"{'cut' if order['quantity'] else 'blocked'}: {order['cut']}"
    remark = _remark(order, order["id"] and f"#{order['id']}", order["cause"], cut)
    return [order["side"], size, order["symbol"], order["name"], *_worth(order), remark]


def waiting_row(order: dict[str, Any]) -> list[str]:
    """Return a waiting order's cells under WAITING_HEADINGS."""
    trail = order["trail"] and f"{100 * order['trail']:.4g}%"
    distance = trail or (order["trail_amount"] and _exact(order["trail_amount"]))
    remarks = (
        {"bar": "one bar", "day": "day", "gtc": "GTC"}[order["valid"]],
        distance and f"trails by {distance}",
        order["triggered"] and "triggered",
        not order["quantity"]
        and (f"once #{order['group']} fills" if order["group"] not in (None, order["id"]) else "once held"),
    )
    size = quantity(order["quantity"]) if order["quantity"] else ""
    names = order["symbol"], order["name"]
    return [
        str(order["id"]),
        order["side"],
        size,
        *names,
        describe_terms(order),
        *_worth(order),
        _remark(order, *remarks),
    ]


def _worth(order: dict[str, Any]) -> tuple[str, str]:
    return price(order["price"] or 0), rough_money(order["value"]) if order["value"] else ""


def _remark(order: dict[str, Any], *remarks: Any) -> str:
    return ", ".join(filter(None, [*remarks, order["reason"] and f"last held up by {order['reason']}"]))
