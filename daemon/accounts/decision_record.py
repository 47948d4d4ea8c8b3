"""A decision as the ledger records it: its note, and JSON of its requests, orders, cancellations and reasons."""

import math
from itertools import count
from typing import Any

import numpy as np

from paperdesk.broker.enums import OrderKind, display_name
from paperdesk.broker.order_book import kind_of
from paperdesk.decisions import Decision
from paperdesk.hooks import check_description
from paperdesk.orders import Order, WaitingOrder
from paperdesk.step import Trader

from ...storage.books import to_json

_FEW_SYMBOLS = 8  # with more, a per-symbol reason is kept only for those that the decision names
_MAX_NOTE_LENGTH = 500


def describe_decision(decision: Decision | None, trader: Trader) -> tuple[str, str | None]:
    """Return the note of the trader's last decision, cut to 500 characters, and JSON of the rest, or None if empty."""
    if decision is None:
        decision = Decision({}, "the agent asked for nothing")
    market = trader.market
    symbols = market.symbols
    if len(symbols) > _FEW_SYMBOLS:
        symbols = {**decision.requests, **dict(decision.orders)}
    columns = [market.column(symbol) for symbol in symbols]
    because = {}
    for name, value in (market.features() | dict(decision.because)).items():
        if isinstance(value, np.ndarray) and value.shape == (len(market.symbols),):
            value = dict(zip(symbols, map(value.item, columns), strict=True))
        if not isinstance(value, dict) or value:
            because[str(name)] = value

    detail: dict[str, Any] = {
        "requests": {
            symbol: [display_name(request), float(amount)] for symbol, (request, amount) in decision.requests.items()
        },
        "closes_others": decision.closes_others,
        "together": decision.together,
        "orders": decision.orders and _numbered_orders(decision, trader.broker.orders.last_id),
        "cancel": decision.cancel and cancelled_by(decision),
        "because": because,
    }
    detail = {name: value for name, value in detail.items() if value}
    description = str(decision.note)[:_MAX_NOTE_LENGTH], to_json(detail) if detail else None
    check_description(*description)
    return description


def cancelled_by(decision: Decision) -> list[int | str]:
    """Return the ids of the orders that a decision cancels, and the symbols of which it cancels all orders."""
    named = (each.id if isinstance(each, WaitingOrder) else each for each in decision.cancel)
    return [str(each) if isinstance(each, str) else int(each) for each in named]


def order_terms(order: Order) -> dict[str, Any]:
    """Return the fields that an order was given, as JSON's values. A price that is no finite number becomes text."""
    terms = {}
    for name, value in order.given().items():
        terms[name] = str(value) if name == "valid" else bool(value) if name == "reduce_only" else _number(value)
    return terms


def _number(value: Any) -> float | str:
    try:
        number = float(value)
    except OverflowError:
        number = math.inf if value > 0 else -math.inf
    return number if math.isfinite(number) else str(number)


def _numbered_orders(decision: Decision, last_id: int) -> list[dict[str, Any]]:
    """Return each new order with the `ids` that the broker gave to it and its exits, which end with `last_id`."""
    kinds = [_kinds(order) for _, order in decision.orders]
    ids = count(last_id + 1 - sum(map(len, kinds)))
    return [
        {"symbol": symbol, **order_terms(order), "ids": {display_name(kind): next(ids) for kind in parts}}
        for (symbol, order), parts in zip(decision.orders, kinds, strict=True)
    ]


def _kinds(order: Order) -> list[OrderKind]:
    """Return the kinds of the waiting orders that an order becomes, in the order of their ids."""
    kinds = [] if order.quantity is None else [OrderKind(kind_of(order))]
    if order.stop_loss is not None or order.trailing_stop is not None:
        kinds.append(OrderKind.STOP_LOSS)
    if order.take_profit is not None:
        kinds.append(OrderKind.TAKE_PROFIT)
    return kinds
