"""Orders and their outcomes in words, for the screens and the daily digest."""

from typing import Any

from .text import price, quantity, rough_money

TICKET_HEADINGS = "Side", "Quantity", "Symbol", "Name", "Last", "Value", "Remark"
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


def ticket_row(order: dict[str, Any]) -> list[str]:
    """Return a waiting order's cells under TICKET_HEADINGS. One that is blocked shows the quantity that it wants."""
    size = quantity(order["quantity"] or abs(order["wanted"]))
    figures = price(order["price"] or 0), rough_money(order["value"]) if order["value"] else ""
    return [order["side"], size, order["symbol"], order["name"], *figures, _describe_waiting(order)]


def _describe_waiting(order: dict[str, Any]) -> str:
    """Return what is unusual about a waiting order, such as "held up by suspension", or an empty string."""
    cut = order["cut"] and f"{'cut' if order['quantity'] else 'blocked'}: {order['cut']}"
    return "; ".join(filter(None, [order["cause"], cut, order["reason"] and f"held up by {order['reason']}"]))
