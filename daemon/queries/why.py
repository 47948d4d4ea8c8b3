"""An account's decision on one bar, with the agent's reasons and the trades that followed."""

from typing import Any, cast

from paperdesk.errors import InputError, join_names
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.times import DAY, midnight, parse_interval, parse_moment
from paperdesk.market.venues import Market
from paperdesk.reporting.text import bar_label

from ...storage.accounts import get_settings
from ...storage.reader import Reader
from ...storage.tables import Account
from .activity import describe_event, describe_trade


def why_report(reader: Reader, name: str, at: str | None = None, symbol: str | None = None) -> dict[str, Any]:
    """Explain an account's newest decision, or its last one up to the time `at`, for all symbols or only `symbol`."""
    account = reader.account(name)
    step = reader.step(account, _last_label(at, account) if at else None)
    if step is None:
        if reader.step(account):
            raise InputError(f"{name} had made no decision by {at}. Choose a later --at, or leave it out.")
        cause = (account.fault or account.waiting_for or "no bar has closed since it was opened").rstrip(".")
        raise InputError(f"{name} has made no decision yet: {cause}. `paperdesk status` shows what it waits for.")
    detail = step.detail or {}
    entries = reader.entries_at(step)
    next_step = reader.step_after(step)
    next_entries = reader.entries_at(next_step) if next_step else []
    setting = get_settings(reader.session, step.setting_id)
    report = {
        "account": name,
        "agent": account.agent,
        "model": setting.model,
        "in_sample": step.closed_at <= setting.trained_until(account.market),
        "time": bar_label(step.bar, account.interval),
        "caught_up": step.caught_up,
        "equity": step.equity,
        "cash": step.cash,
        "currency": account.currency,
        "events": [describe_event(entry) for entry in entries if entry.event != "trade"],
        "at_this_open": [describe_trade(entry, account) for entry in entries if entry.event == "trade"],
        "note": step.note,
        "because": detail.get("because", {}),
        "requests": detail.get("requests", {}),
        "closes_others": detail.get("closes_others", False),
        "together": detail.get("together", False),
        "next_bar": next_step and bar_label(next_step.bar, account.interval),
        "at_next_open": [describe_trade(entry, account) for entry in next_entries if entry.event == "trade"],
    }
    return _only_symbol(report, symbol, cast(Market, account.market)) if symbol else report


def _last_label(at: str, account: Account) -> int:
    """Return the latest bar label that the text `at` covers. A date without a time covers that whole day."""
    time = parse_moment(at, "--at")
    if ":" in at or parse_interval(account.interval) == DAY:
        return int(time.timestamp())
    return midnight(time.date(), cast(Market, account.market)) + DAY - 1


def _only_symbol(report: dict[str, Any], spelling: str, market: Market) -> dict[str, Any]:
    """Return a copy of a decision's report that has only one symbol's request, reasons and trades."""
    requests = report["requests"]
    symbol = spelling if spelling in requests else canonical_symbol(spelling, market)
    if symbol not in requests:
        # No similar symbol is suggested, since a code that differs by a digit is another stock.
        named = f"A decision keeps reasons only for those that it names: {join_names(requests)}."
        fix = named if requests else "Choose a bar with a trade, with --at."
        raise InputError(f"{report['account']} asked for nothing of {spelling!r} on {report['time']}. {fix}")
    narrowed = report | {"requests": {symbol: requests[symbol]}}
    narrowed["because"] = {
        name: {symbol: value[symbol]} if isinstance(value, dict) and symbol in value else value
        for name, value in report["because"].items()
    }
    for key in ("at_this_open", "at_next_open"):
        narrowed[key] = [trade for trade in report[key] if trade["symbol"] == symbol]
    return narrowed
