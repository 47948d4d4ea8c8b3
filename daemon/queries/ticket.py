"""An account's next orders: the trades that its requests come to, and the orders that wait for their price."""

from collections.abc import Iterable
from typing import Any

from paperdesk.broker.enums import Reason, RequestKind, display_name
from paperdesk.reporting.orders import trades_at_open

from ...storage.account_record import AccountRecord
from ...storage.format8.quotes import Quote
from ...storage.reader import AccountSnapshot, Reader
from ...storage.tables import Position
from .orders import waiting_orders
from .sizing import Sizer

ORDER_COLUMNS = (
    *("account", "side", "quantity", "symbol", "name", "price", "value"),
    *("id", "kind", "limit", "stop", "valid", "cut", "reason", "cause"),
)


def next_orders(reader: Reader, record: AccountRecord, snapshot: AccountSnapshot) -> list[dict[str, Any]]:
    """Return a dict for each trade at the next open, sales first, and then for each order that waits for a price.

    Each that was placed as an `Order` has an `id`, as a market order with exits does.
    `wanted` is signed. `quantity` is the unsigned part of it that the rules allow, and `cut` says why that is less.
    `price` is the last close. A target that is met already has no dict.
    """
    if not (snapshot.step and snapshot.books):
        return []
    flattens = any(command.action == "flatten" for command in snapshot.commands)
    step, totals = snapshot.step, snapshot.books.all_totals()
    is_halted = flattens or totals["halted"]  # which ends the waiting orders at the next bar
    stored = [] if is_halted else waiting_orders(reader, record.account)
    quotes = record.quotes(step.bar, {order["symbol"] for order in stored})
    placed = [_waiting_order(record, order, quotes.get(order["symbol"])) for order in stored]
    at_market = list(filter(trades_at_open, placed))
    requested = [held for held in snapshot.positions if held.request or held.forced or (flattens and held.quantity)]
    ticket = []
    if requested or at_market:
        sizer = Sizer(record, snapshot, step.bar, step.equity, [order["symbol"] for order in at_market])
        ticket = _requested_trades(record, sizer, requested, totals, flattens)
        ticket += _sized(record, sizer, snapshot.positions, at_market)
    ticket.sort(key=lambda order: (order["side"] == "buy", -(order["value"] or 0.0)))
    return ticket + [order for order in placed if not trades_at_open(order)]


def is_placed(order: dict[str, Any]) -> bool:
    """Return whether one of the next orders can trade, unlike a request of which the rules allow nothing."""
    return bool(order["quantity"]) or not trades_at_open(order)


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


def _sized(
    record: AccountRecord, sizer: Sizer, positions: Iterable[Position], orders: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Return market orders as the rules will cut them."""
    held = {position.symbol: position for position in positions}
    sized = []
    for order in orders:
        symbol = order["symbol"]
        position = held.get(symbol) or Position(symbol=symbol, quantity=0.0, written_down=0.0)  # pyright: ignore[reportCallIssue]
        quantity, cut = sizer.allowed(position, order["wanted"])
        value = round(quantity * sizer.close(symbol), record.currency.decimals)
        sized.append(order | {"quantity": quantity, "value": value, "cut": display_name(cut)})
    return sized


def _requested_trades(
    record: AccountRecord, sizer: Sizer, requested: list[Position], totals: dict[str, Any], flattens: bool
) -> list[dict[str, Any]]:
    is_halted = flattens or totals["halted"]
    requests = []
    for held in requested:
        cause = Reason.FLATTEN if flattens else Reason(held.forced)
        wanted = -held.quantity if cause else 0.0 if is_halted else sizer.wanted(held)
        if wanted:
            requests.append((held, wanted, cause))
    requests.sort(key=lambda request: request[0].quantity * request[1] >= 0)  # the broker makes room first
    orders = [_order(record, sizer, *request) for request in requests]
    if totals["together"]:
        _hold_legs_together([order for order in orders if not order["cause"]])
    return orders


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
