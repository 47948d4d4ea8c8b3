"""Each account's last session, what needs attention, and its next orders, for `today` and the daily digest."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from paperdesk.errors import join_names
from paperdesk.market.times import DAY, midnight
from paperdesk.metrics.round_trips import position_change
from paperdesk.reporting.orders import order_status
from paperdesk.reporting.text import utc_time
from paperdesk.selection import Selection

from ...storage.account_record import AccountRecord
from ...storage.reader import Reader, has_ledger, open_reader
from ...storage.tables import Account, Notice, Step
from . import activity
from .positions import earlier_holdings, present_holdings
from .status import account_warnings, desk_status, status_report
from .ticket import is_placed

_FROM_STATUS = (
    *("agent", "currency", "state", "idle", "session", "last_bar", "equity", "cash", "total_return", "drawdown"),
    *("benchmark", "benchmark_return", "day_profit", "day_return", "benchmark_day_return"),
    *("verdict", "on_track", "next_action"),
)
_TROUBLES = ("cut", "refused", "held up", "not cancelled")  # an order that expires or is cancelled is none
_NOTABLE_EVENTS = ("delisting", "merger", "write off", "write back", "split")
_SHOWN_AS_STATE = ("waiting: ", "halted, ")  # notices that the account's state repeats for as long as they hold
_MAX_NOTICES = _MAX_NAMES = 5


def today_report(state_dir: Path, name: str | None = None) -> dict[str, Any]:
    """Return what needs `attention` on the desk as a whole, and a report on the account `name`, or on each."""
    if not (name or has_ledger(state_dir)):
        return status_report(state_dir) | {"attention": []}
    with open_reader(state_dir) as reader:
        accounts = reader.accounts(name)
        status = desk_status(reader, state_dir, accounts)
        since = {account.name: _news_since(reader, account) for account in accounts}
        notices = reader.notices(name, None, min(since.values(), default=0.0))
        attention = [status["backup_warning"]] if status["backup_warning"] else []
        if not (status["running"] or status["rehearsal"]):
            attention.insert(0, "The daemon is not running. Start it with `paperdesk run`.")
        attention += _describe_notices(notice for notice in notices if notice.account is None)
        reports = {}
        for account in accounts:
            own = (each for each in notices if each.account == account.name and each.at >= since[account.name])
            reports[account.name] = _account(reader, account, status["accounts"][account.name], own)
    return {key: status[key] for key in ("running", "rehearsal", "time")} | {
        "attention": attention,
        "accounts": reports,
    }


def _news_since(reader: Reader, account: Account) -> float:
    """Return the time from which a notice is news: the start of the last session's date, and at least a day ago."""
    record, step = AccountRecord(reader, account), reader.step(account)
    began = midnight(record.session_of(step.bar), record.market) if step else account.started_at
    return min(began, reader.now() - DAY)


def _account(reader: Reader, account: Account, status: dict[str, Any], notices: Iterable[Notice]) -> dict[str, Any]:
    record, step = AccountRecord(reader, account), reader.step(account)
    attention = [status[key] for key in ("warning", "why") if status[key]]
    attention += account_warnings(status)
    if unmet := (status["agent_status"] or {}).get("portfolio"):
        attention.append(str(unmet))
    orders, profit = [], {"movers": [], "price": None, "dividends": None, "costs": None}
    if step:
        day = record.session_of(step.bar)
        orders = activity.fills(reader, account.name, selection=Selection(day, day), filled_only=False)
        profit = sources_of_profit(reader, record, step, status["day_profit"])
        attention += _describe_orders(orders, status["next_orders"])
        events = reader.non_trade_entries(account, record.whole_session(step.bar), None)
        attention += [f"{activity.describe_event(each)}." for each, _ in events[::-1] if each.event in _NOTABLE_EVENTS]
        if step.caught_up:
            attention.append("Its last decision was made after downtime, when the next open had passed.")
    return {
        **{key: status[key] for key in _FROM_STATUS},
        "session_is_over": step and _is_session_over(reader, record, step),
        **profit,
        "fills": [order for order in orders if order["quantity"]],
        "unfilled": [order for order in orders if not order["quantity"]],
        "attention": attention + _describe_notices(notices),
        "next_orders": list(filter(is_placed, status["next_orders"])),
        "note": step and step.note,
        "hash": reader.newest_hash(account),
    }


def _is_session_over(reader: Reader, record: AccountRecord, step: Step) -> bool:
    next_close = reader.books(record.account).next_close
    return record.interval == DAY or next_close - record.interval > record.whole_session(step.bar).last


def sources_of_profit(reader: Reader, record: AccountRecord, step: Step, profit: float) -> dict[str, Any]:
    """Split the last session's profit into each symbol's move in `price`, the `dividends` earned, and the `costs`.

    A move counts from the last close or a fill's price, so it includes the spread and impact that the fill paid.
    """
    session, decimals = record.whole_session(step.bar), record.currency.decimals
    now = {held.symbol: held for held in present_holdings(record, step.bar, reader.positions(record.account))}
    quantities = defaultdict(float, {symbol: held.quantity for symbol, held in now.items()})
    gains = defaultdict(float, {symbol: held.value for symbol, held in now.items()})
    entries = record.entries(session.first, session.last)
    for _, symbol, event, quantity, price, fee, cash, _ in entries:
        if event == "merger":  # the next entry brings the acquirer's shares, which pay for these
            _, acquirer, _, shares, acquirer_price, *_ = next(entries)
            quantities[acquirer] -= shares
            gains[acquirer] -= shares * acquirer_price
            cash += shares * acquirer_price
        if quantity or event in ("split", "adjustment"):
            quantities[symbol] -= position_change(record.venue, quantity, price, fee)
            gains[symbol] += cash + fee

    dividends = 0.0
    if previous := record.previous_close(step.bar):
        before = earlier_holdings(record, previous.bar, {key: round(held, 8) for key, held in quantities.items()})
        opening = record.quotes(record.first_bar(session.first), [held.symbol for held in before])
        for held in before:
            gains[held.symbol] -= held.value
            dividends += held.quantity * opening[held.symbol].dividend if held.symbol in opening else 0.0
    quotes = record.quotes(step.bar, gains)
    changes = {symbol: quote.mark / quote.reference - 1 for symbol, quote in quotes.items() if quote.reference > 0}
    movers = [
        {
            "symbol": symbol,
            "name": record.name_of(symbol),
            "profit": round(gain, decimals) + 0.0,
            "change": changes.get(symbol),
        }
        for symbol, gain in sorted(gains.items(), key=lambda pair: -abs(pair[1]))
    ]
    # The costs are what is left, since the ledger keeps no earlier figure for the interest and fees that accrue.
    price, dividends = (round(amount, decimals) + 0.0 for amount in (sum(each["profit"] for each in movers), dividends))
    costs = round(price + dividends - profit, decimals) + 0.0
    return {"movers": movers, "price": price, "dividends": dividends, "costs": costs}


def _describe_orders(past: activity.Rows, waiting: activity.Rows) -> list[str]:
    """Return a sentence for each reason for which orders were cut, refused or forced, or cannot be placed next."""
    symbols = defaultdict(dict)
    for order in past:
        if (status := order_status(order)) in _TROUBLES:
            symbols[f"{status.capitalize()} ({order['reason']})"][order["symbol"] or f"order {order['order']}"] = None
        if order["cause"] and order["quantity"]:
            symbols[f"Closed ({order['cause']})"][order["symbol"]] = None
    for order in waiting:
        if not is_placed(order):
            symbols[f"Left out of the next orders ({order['cut']})"][order["symbol"]] = None
    return [f"{outcome}: {join_names(named, _MAX_NAMES)}." for outcome, named in symbols.items()]


def _describe_notices(notices: Iterable[Notice]) -> list[str]:
    """Return a line for each of the newest warnings, errors and changed verdicts, and one that counts the rest."""
    times = {
        notice.message: notice.at
        for notice in notices
        if (notice.level != "info" or notice.message.startswith("verdict: "))
        and not notice.message.startswith(_SHOWN_AS_STATE)
    }
    lines = [f"{utc_time(at)} UTC, {message}" for message, at in times.items()]
    earlier = [f"`paperdesk log` has {len(lines) - _MAX_NOTICES:,} more notices."] if lines[_MAX_NOTICES:] else []
    return lines[-_MAX_NOTICES:] + earlier
