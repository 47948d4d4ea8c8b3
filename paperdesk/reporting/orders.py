"""Orders and their outcomes in words, for the screens and the daily digest."""

from typing import Any

from .text import price, quantity, rough_money

TICKET_HEADINGS = "Side", "Quantity", "Symbol", "Name", "Last", "Value", "Remark"


def describe_outcome(trade: dict[str, Any]) -> str:
    """Return what became of a past order, such as "filled" or "cut: volume"."""
    result = "filled"
    if trade["reason"]:
        result = f"{'cut' if trade['quantity'] else 'refused'}: {trade['reason']}"
    return f"{result} ({trade['cause']})" if trade["cause"] else result


def ticket_row(order: dict[str, Any]) -> list[str]:
    """Return a waiting order's cells under TICKET_HEADINGS. One that is blocked shows the quantity that it wants."""
    size = quantity(order["quantity"] or abs(order["wanted"]))
    figures = price(order["price"] or 0), rough_money(order["value"]) if order["value"] else ""
    return [order["side"], size, order["symbol"], order["name"], *figures, _describe_waiting(order)]


def _describe_waiting(order: dict[str, Any]) -> str:
    """Return what is unusual about a waiting order, such as "held up by suspension", or an empty string."""
    cut = order["cut"] and f"{'cut' if order['quantity'] else 'blocked'}: {order['cut']}"
    return "; ".join(filter(None, [order["cause"], cut, order["reason"] and f"held up by {order['reason']}"]))
