"""The report of `why`: one decision with its reasons, and what came of it."""

from typing import Any, cast

from paperdesk.errors import InputError, join_names
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.times import DAY, midnight, parse_interval, parse_moment
from paperdesk.market.venues import Market
from paperdesk.reporting.text import bar_label

from ...storage.accounts import get_settings
from ...storage.reader import Reader
from ...storage.tables import Account, Step
from .activity import describe_event
from .orders import Rows, describe_trade, waiting_orders, with_outcomes

_OF_CANCELLING = ("cancelled", "replaced", "already ended", "unknown order")  # the reasons that a decision causes
_BY_SYMBOL = ("at_this_open", "at_next_open", "orders", "cancelled", "earlier_orders")


def why_report(
    reader: Reader, name: str, at: str | None = None, symbol: str | None = None, order: int | None = None
) -> dict[str, Any]:
    """Return a dict that explains an account's newest decision, its last by `at`, or the one that placed an `order`.

    It covers all symbols, or only `symbol` or that of the order.
    """
    account = reader.account(name)
    if order is not None and (at or symbol):
        raise InputError("--order chooses the bar and the symbol itself. Leave out --at and --symbol.")
    step = _step_at(reader, account, at) if order is None else _step_of_order(reader, account, order)
    detail = step.detail or {}
    next_step = reader.step_after(step)
    in_bar, cancelled = _trades_at(reader, account, step)
    version = get_settings(reader.session, step.setting_id)
    placed = with_outcomes(reader, account, detail.get("orders", []))
    new_ids = _placed_ids(step)
    report = {
        "account": name,
        "agent": account.agent,
        "model": version.model,
        "in_sample": step.closed_at <= version.trained_until(account.market),
        "time": bar_label(step.bar, account.interval),
        "caught_up": step.caught_up,
        "equity": step.equity,
        "cash": step.cash,
        "currency": account.currency,
        "events": [describe_event(entry) for entry in reader.entries_at(step) if entry.event != "trade"],
        "at_this_open": in_bar,
        "note": step.note,
        "because": detail.get("because", {}),
        "requests": detail.get("requests", {}),
        "closes_others": detail.get("closes_others", False),
        "together": detail.get("together", False),
        "orders": placed,
        "cancel": detail.get("cancel", []),
        "cancelled": cancelled,
        "earlier_orders": [] if next_step else [o for o in waiting_orders(reader, account) if o["id"] not in new_ids],
        "next_bar": next_step and bar_label(next_step.bar, account.interval),
        "at_next_open": _trades_at(reader, account, next_step)[0] if next_step else [],
    }
    for chosen in (each for each in placed if each["id"] == order):
        report["orders"] = [each for each in placed if each["placed"] is chosen["placed"]]  # with its entry and exits
        symbol = chosen["symbol"]
    return _only_symbol(report, symbol, cast(Market, account.market)) if symbol else report


def _step_at(reader: Reader, account: Account, at: str | None) -> Step:
    name = account.name
    if step := reader.step(account, _last_label(at, account) if at else None):
        return step
    if reader.step(account):
        raise InputError(f"{name} had made no decision by {at}. Choose a later --at, or leave it out.")
    cause = (account.fault or account.waiting_for or "no bar has closed since it was opened").rstrip(".")
    raise InputError(f"{name} has made no decision yet: {cause}. `paperdesk status` shows what it waits for.")


def _step_of_order(reader: Reader, account: Account, number: int) -> Step:
    last_id = reader.books(account).all_totals()["last_order_id"] if reader.step(account) else 0
    bar = reader.bar_of_order(account, number) if 0 < number <= last_id else None
    if bar is not None and (step := reader.step(account, bar)):
        return step
    known = f"Its orders have the ids 1 to {last_id}." if last_id else "It has placed none that waits for a price."
    raise InputError(f"{account.name} has no order {number}. {known}")


def _placed_ids(step: Step) -> set[int]:
    return {number for order in (step.detail or {}).get("orders", []) for number in order["ids"].values()}


def _trades_at(reader: Reader, account: Account, step: Step) -> tuple[Rows, Rows]:
    """Return the trades within a step's bar, and the outcomes of the cancellations that its decision then made."""
    new_ids = _placed_ids(step)
    in_bar, cancelled = [], []
    for entry in reader.entries_at(step):
        if entry.event == "trade" and not (entry.kind and entry.order in new_ids):
            (cancelled if entry.reason in _OF_CANCELLING else in_bar).append(describe_trade(entry, account))
    return in_bar, cancelled


def _last_label(at: str, account: Account) -> int:
    """Return in epoch seconds the latest bar time that `at` covers. For intraday bars, a date covers its whole day."""
    time = parse_moment(at, "--at")
    if ":" in at or parse_interval(account.interval) == DAY:
        return int(time.timestamp())
    return midnight(time.date(), cast(Market, account.market)) + DAY - 1


def _only_symbol(report: dict[str, Any], spelling: str, market: Market) -> dict[str, Any]:
    requests = report["requests"]
    with_orders = (row["symbol"] for key in _BY_SYMBOL for row in report[key] if row["kind"])
    symbols = [*dict.fromkeys([*requests, *with_orders])]
    symbol = spelling if spelling in symbols else canonical_symbol(spelling, market)
    if symbol not in symbols:
        # No similar symbol is suggested, since a code that differs by a digit is another stock.
        named = f"A decision keeps reasons only for those that it names: {join_names(symbols)}."
        fix = named if symbols else "Choose a bar with a trade, with --at."
        raise InputError(f"{report['account']} asked for nothing of {spelling!r} on {report['time']}. {fix}")
    narrowed: dict[str, Any] = report | {"requests": {symbol: requests[symbol]} if symbol in requests else {}}
    narrowed["because"] = {
        name: {symbol: value[symbol]} if isinstance(value, dict) and symbol in value else value
        for name, value in report["because"].items()
    }
    for key in _BY_SYMBOL:
        narrowed[key] = [row for row in report[key] if row["symbol"] == symbol]
    own = {symbol, *(trade["order"] for trade in narrowed["cancelled"])}
    narrowed["cancel"] = [named for named in report["cancel"] if named in own]
    return narrowed
