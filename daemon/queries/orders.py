"""The orders that wait for their price, and what became of those that a decision placed. This needs no numpy."""

from typing import Any

from paperdesk.broker.enums import OrderKind, Reason, Validity, display_name
from paperdesk.reporting.text import bar_label

from ...storage.reader import Reader
from ...storage.tables import Account, JournalEntry, StoredOrder

Rows = list[dict[str, Any]]


def waiting_orders(reader: Reader, account: Account) -> Rows:
    """Return an account's waiting orders, oldest first, with their prices as they stand for the next bar.

    Each has the fields of a `WaitingOrder`, its trailing distance, and the `reason` that last held it up.
    """
    return [_describe_waiting(order, account) for order in reader.waiting_orders(account)]


def _describe_waiting(order: StoredOrder, account: Account) -> dict[str, Any]:
    return {
        "account": account.name,
        "id": order.id,
        "symbol": order.symbol,
        "kind": display_name(OrderKind(order.kind)),
        "side": "buy" if order.side > 0 else "sell",
        "quantity": order.quantity,
        "filled": order.filled,
        **{key: getattr(order, key) or None for key in ("limit", "stop", "trail", "trail_amount", "group")},
        "valid": display_name(Validity(order.valid)),
        "triggered": order.triggered,
        "reason": display_name(Reason(order.refused)),
    }


def describe_trade(entry: JournalEntry, account: Account) -> dict[str, Any]:
    """Return a fill, a refusal or the news of a waiting order as a dict. Its costs are in the currency's decimals."""
    decimals = account.currency_rules().decimals
    return {
        "account": account.name,
        "time": bar_label(entry.bar, account.interval),
        **{key: getattr(entry, key) for key in ("symbol", "wanted", "quantity", "price", "fee", "reason", "cause")},
        **{key: round(getattr(entry, key), decimals) for key in ("spread", "impact")},
        **{key: getattr(entry, key) or None for key in ("order", "limit", "stop")},
        "kind": entry.kind,
        "left": entry.left,
    }


def with_outcomes(reader: Reader, account: Account, placed: Rows) -> Rows:
    """Return a dict for each order and each exit that a decision `placed`, with all that became of it.

    Its `events` are its entries of the journal, and `waiting` is its present state, or None once it has ended.
    """
    waiting = {order["id"]: order for order in waiting_orders(reader, account)} if placed else {}
    rows = []
    for order in placed:
        terms = {key: value for key, value in order.items() if key not in ("symbol", "ids")}
        for kind, number in order["ids"].items():
            events = [describe_trade(entry, account) for entry in reader.entries_of_order(account, number)]
            facts = {"id": number, "symbol": order["symbol"], "kind": kind, "placed": terms}
            rows.append(facts | {"events": events, "waiting": waiting.get(number)})
    return rows
