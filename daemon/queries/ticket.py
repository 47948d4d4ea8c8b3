"""An account's next orders: the trades that its requests come to, and the orders that wait for their price."""

from typing import Any

from paperdesk.broker.enums import Reason, RequestKind, display_name

from ...storage.account_record import AccountRecord
from ...storage.format8.quotes import Quote
from ...storage.reader import AccountSnapshot, Reader
from ...storage.tables import Position, Step
from .orders import waiting_orders
from .sizing import Sizer

ORDER_COLUMNS = (
    *("account", "side", "quantity", "symbol", "name", "price", "value"),
    *("id", "kind", "limit", "stop", "valid", "cut", "reason", "cause"),
)


def next_orders(reader: Reader, record: AccountRecord, snapshot: AccountSnapshot) -> list[dict[str, Any]]:
    """Return a dict for each trade at the next open, sales first, and then for each waiting order, which has an `id`.

    `wanted` is signed. `quantity` is the unsigned part of it that the rules allow, and `cut` says why that is less.
    `price` is the last close. A target that is met already has no dict.
    """
    if not (snapshot.step and snapshot.books):
        return []
    flattens = any(command.action == "flatten" for command in snapshot.commands)
    orders = _requested_trades(record, snapshot, snapshot.step, snapshot.books.all_totals(), flattens)
    is_halted = flattens or snapshot.books.all_totals()["halted"]  # which ends the waiting orders at the next bar
    waiting = [] if is_halted else waiting_orders(reader, record.account)
    quotes = record.quotes(snapshot.step.bar, {order["symbol"] for order in waiting})
    return orders + [_waiting_order(record, order, quotes.get(order["symbol"])) for order in waiting]


def is_placed(order: dict[str, Any]) -> bool:
    """Return whether one of the next orders can trade, unlike a request of which the rules allow nothing."""
    return bool(order["quantity"] or order["id"])


def _waiting_order(record: AccountRecord, order: dict[str, Any], quote: Quote | None) -> dict[str, Any]:
    close, size = quote and quote.mark, abs(order["quantity"])
    likely_price = order["limit"] or (not order["triggered"] and order["stop"]) or close
    return order | {
        "name": record.name_of(order["symbol"]),
        "quantity": size,
        "price": close,
        "value": likely_price and round(size * likely_price, record.currency.decimals),
        "wanted": order["quantity"],
        "cut": "",
        "request": "order",
        "amount": order["quantity"],
        "cause": "",
    }


def _requested_trades(
    record: AccountRecord, snapshot: AccountSnapshot, step: Step, totals: dict[str, Any], flattens: bool
) -> list[dict[str, Any]]:
    waiting = [held for held in snapshot.positions if held.request or held.forced or (flattens and held.quantity)]
    if not waiting:
        return []
    sizer = Sizer(record, snapshot, step.bar, step.equity)
    is_halted = flattens or totals["halted"]
    requests = []
    for held in waiting:
        cause = Reason.FLATTEN if flattens else Reason(held.forced)
        wanted = -held.quantity if cause else 0.0 if is_halted else sizer.wanted(held)
        if wanted:
            requests.append((held, wanted, cause))
    requests.sort(key=lambda request: request[0].quantity * request[1] >= 0)  # the broker makes room first
    orders = [_order(record, sizer, *request) for request in requests]
    if totals["together"]:
        _hold_legs_together([order for order in orders if not order["cause"]])
    return sorted(orders, key=lambda order: (order["side"] == "buy", -(order["value"] or 0.0)))


def _hold_legs_together(legs: list[dict[str, Any]]) -> None:
    """Block all the legs of a decision that must fill together, if one of them cannot fill in whole lots."""
    whole = [leg for leg in legs if leg["quantity"] and leg["cut"] in ("", display_name(Reason.LOT_SIZE))]
    if len(whole) < len(legs):
        for leg in legs:
            leg.update(quantity=0.0, value=0.0, cut=display_name(Reason.OTHER_LEG) if leg in whole else leg["cut"])


def _order(record: AccountRecord, sizer: Sizer, held: Position, wanted: float, cause: Reason) -> dict[str, Any]:
    quantity, cut = sizer.allowed(held, wanted)
    close = sizer.close(held.symbol)
    is_unsized = held.request == RequestKind.WEIGHT and held.amount and not (close or cause)
    return {
        "account": record.account.name,
        "symbol": held.symbol,
        "name": record.name_of(held.symbol),
        "side": "buy" if wanted > 0 else "sell",
        "quantity": 0.0 if is_unsized else quantity,
        "price": close or None,
        "value": round(quantity * close, record.currency.decimals) if close else None,
        "wanted": wanted,
        "cut": display_name(Reason.SUSPENSION if is_unsized else cut),
        "request": display_name(RequestKind(held.request)) or "position",
        "amount": held.amount,
        "reason": display_name(Reason(held.refused)),
        "cause": display_name(cause),
        "kind": "",
        **dict.fromkeys(("id", "limit", "stop", "valid")),
    }
