"""Each account's state and figures, for `status` and `today`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from datetime import date
from pathlib import Path
from shlex import quote
from typing import Any, cast

from paperdesk.agent import BENCHMARK_AGENT
from paperdesk.broker.enums import Reason, display_name
from paperdesk.errors import join_names
from paperdesk.market.times import DAY, MINUTE, day_number, utc_datetime
from paperdesk.market.venues import Market
from paperdesk.metrics.excess import returns_between
from paperdesk.metrics.forbidden import describe_forbidden
from paperdesk.metrics.performance import NOTABLE_IDLE_DAYS, Performance, describe_idle_holdings
from paperdesk.reporting.orders import trades_at_open
from paperdesk.reporting.text import bar_label, duration, utc_time

from ...storage.account_record import AccountRecord
from ...storage.benchmarks import RecordedExcess
from ...storage.database import daemon_is_up
from ...storage.outages import read_outages
from ...storage.reader import AccountSnapshot, Reader, has_ledger, open_reader
from ...storage.scheduled_backups import read_record
from ...storage.tables import Account
from ..verdicts.short_form import stored_answer
from .ticket import is_placed, next_orders

_MAX_WAITING_SHOWN = 3
_CURVE_POINTS = 12
_IDLE_AFTER = 30 * DAY  # without a position, for an account that has traded


def status_report(state_dir: Path, with_archived: bool = False) -> dict[str, Any]:
    """Return whether the daemon is running, and each account's state, performance and next action."""
    if not has_ledger(state_dir):
        return {"running": daemon_is_up(state_dir), "rehearsal": None, "time": None, "accounts": {}}
    with open_reader(state_dir) as reader:
        return desk_status(reader, state_dir, reader.accounts(with_archived=with_archived))


def desk_status(reader: Reader, state_dir: Path, accounts: Sequence[Account]) -> dict[str, Any]:
    """Return the status report for some accounts of an open ledger."""
    now, desk, is_running = reader.now(), reader.desk, daemon_is_up(state_dir)
    is_down = not (desk.rehearsal_from or is_running)
    waiting = {account_id: outage.causes for account_id, outage in read_outages(state_dir).accounts.items()}
    return {
        "running": is_running,
        "rehearsal": {"from": desk.rehearsal_from, "to": desk.rehearsal_to} if desk.rehearsal_from else None,
        "time": utc_datetime(now).isoformat(timespec="seconds"),
        "backup_warning": read_record(state_dir).warning(now, is_running),
        "accounts": {
            account.name: _account(reader, account, now, is_down, waiting.get(account.id, {})) for account in accounts
        },
    }


def _account(reader: Reader, account: Account, now: float, is_down: bool, waiting: dict[str, str]) -> dict[str, Any]:
    snapshot = reader.snapshot(account)
    step, books, version, against = snapshot.step, snapshot.books, snapshot.version, reader.excess(snapshot)
    record = AccountRecord(reader, account)
    cash = account.initial_cash
    opening = defaultdict(int, cash=cash, equity=cash, peak=cash, day_start_equity=cash)
    totals = books.all_totals() if books else opening
    totals["short_rate_drag"] = snapshot.short_rate_drag
    state, why = _state(snapshot, Reason(totals["halted"]), now, is_down)
    trained_until = (day_number(date.fromisoformat(version.model_last)) + 1) * DAY if version.model_last else None
    benchmark_return = step.benchmark / cash - 1 if step else 0.0
    is_held = against.benchmark.kind == "hold"
    agent_status = books.agent_state.get("status") if books else None
    agent_status = agent_status if isinstance(agent_status, dict) and "text" in agent_status else None
    orders = [] if state in ("archived", "retired") else next_orders(reader, record, snapshot)
    idle = _why_idle(record, snapshot) if state == "trading" and not any(map(is_placed, orders)) else None
    forbidden = record.forbidden()
    return {
        "warning": describe_forbidden(record.market, forbidden),
        "forbidden": forbidden,
        "agent": account.agent,
        "market": account.market,
        "interval": account.interval,
        "currency": account.currency,
        "state": state,
        "why": why,
        "idle": idle,
        **asdict(Performance.of(totals, cash, cast(Market, account.market))),
        **_days_change(record, snapshot, against),
        "equity_curve": record.equity_curve(_CURVE_POINTS),
        "positions": {held.symbol: held.quantity for held in snapshot.positions if held.quantity},
        "idle_holdings": {
            held.symbol: {"idle_days": held.idle_days, "written_down": held.written_down}
            for held in snapshot.positions
            if held.idle_days >= NOTABLE_IDLE_DAYS
        },
        "waiting_symbols": {} if state in ("archived", "retired") else waiting,
        "benchmark": (version.config["benchmark"] or BENCHMARK_AGENT) if is_held else against.benchmark.name,
        "benchmark_return": benchmark_return if against.has_values or not step else None,
        **against.summary(),
        "stale_benchmark": snapshot.has_stale_benchmark,
        "last_bar": step and bar_label(step.bar, account.interval),
        "data_age": step and now - step.closed_at,
        "model": version.model,
        "model_age": trained_until and now - trained_until,
        "in_sample": snapshot.in_sample,
        "hindsight": snapshot.hindsight,
        "stale_series": list(snapshot.stale_series),
        "agent_status": agent_status,
        **stored_answer(snapshot),
        "next_action": _next_action(snapshot, "idle" if idle else state, orders, now),
        "next_orders": orders,
    }


def _days_change(record: AccountRecord, snapshot: AccountSnapshot, against: RecordedExcess) -> dict[str, Any]:
    """Return the date of the last session, its profit and its return, and the benchmark's. Unknown ones are None."""
    step = snapshot.step
    if step is None:
        return dict.fromkeys(("session", "day_profit", "day_return", "benchmark_day_return"))
    previous = record.previous_close(step.bar)
    before = previous.equity if previous else snapshot.account.initial_cash
    # An index's value may come days late, and then says nothing about this session.
    closes = against.excess.closes[-2:]
    is_current = len(closes) == 2 and closes[1].day == step.bar // DAY and closes[1].session == closes[0].session + 1
    return {
        "session": record.session_of(step.bar).isoformat(),
        "day_profit": round(step.equity - before, record.currency.decimals) + 0.0,
        "day_return": step.equity / before - 1 if before > 0 else None,
        "benchmark_day_return": returns_between(*closes)[1] if is_current else None,
    }


def _why_idle(record: AccountRecord, snapshot: AccountSnapshot) -> str | None:
    """Return the reason, in the agent's words, if an account holds nothing and has not traded for long, or ever."""
    step = snapshot.step
    if step is None or any(held.quantity for held in snapshot.positions):
        return None
    changed = record.last_position_change()
    if changed is not None and step.bar - changed < _IDLE_AFTER:
        return None
    past = "it has never traded" if changed is None else f"it has held nothing since {record.session_of(changed)}"
    note = f' Its agent last said: "{step.note}".' if step.note else ""
    return f"It is idle: {past}.{note}"


def _state(snapshot: AccountSnapshot, halted: Reason, now: float, is_down: bool) -> tuple[str, str | None]:
    """Return an account's state in one word, such as "trading" or "halted", and a sentence on why, or None."""
    account, books = snapshot.account, snapshot.books
    resume = f"`paperdesk resume {quote(account.name)}`"
    if account.archived_at is not None:
        return "archived", None
    if not account.configured:
        return "retired", "It is no longer in the config."
    if account.fault:
        return "halted", f"The agent failed: {account.fault.rstrip('.')}. Fix that, restart, and run {resume}."
    if halted:
        return "halted", f"It holds nothing new after a {display_name(halted)}, until you run {resume}."
    if account.waiting_for:
        sentence = f"{account.waiting_for[0].upper()}{account.waiting_for[1:].rstrip('.')}."
        return "stale" if account.troubled else "waiting", sentence
    if account.paused:
        return "paused", f"The agent is not asked until you run {resume}."
    # A running daemon records an overdue bar itself, with the cause, in `waiting_for`.
    if books and is_down and now > books.next_close + MINUTE:
        return "stale", f"The daemon is down, and has not seen the bar that closed at {utc_time(books.next_close)} UTC."
    return "trading", None


def _next_action(snapshot: AccountSnapshot, state: str, orders: list[dict[str, Any]], now: float) -> str:
    if snapshot.commands:
        return snapshot.commands[0].action
    if state in ("archived", "retired", "stale", "waiting"):
        return state
    if plan := _describe_plan(list(filter(is_placed, orders))):
        return plan
    if state != "trading":
        return state
    if snapshot.books is None:
        return "await 1st bar"
    wait = snapshot.books.next_close - now
    return f"decide in {duration(wait)}" if wait > 0 else "await bar"


def _describe_plan(orders: list[dict[str, Any]]) -> str:
    """Return a count of the trades at the next open and of the waiting orders, or "" if there are none."""
    parts = []
    if sides := Counter(order["side"] for order in orders if trades_at_open(order)):
        counts = (f"{count:,} {side}{'s' * (count > 1)}" for side, count in sorted(sides.items()))
        parts.append(f"fill {sides.total():,} at open: {', '.join(counts)}")
    if waiting := len(orders) - sides.total():
        parts.append("1 order waits" if waiting == 1 else f"{waiting:,} orders wait")
    return "; ".join(parts)


def account_warnings(account: dict[str, Any]) -> list[str]:
    """Return a sentence for each thing that a user should know about one account of a status report."""
    lines = [account["idle"]] if account["idle"] else []
    if account["in_sample"]:
        lines.append("Its model was trained on some of these dates, so the result is in-sample.")
    if account["hindsight"]:
        lines.append(account["hindsight"])
    for name in account["stale_series"]:
        lines.append(f"The series {name} is stale or not yet released, so the agent has no value for it.")
    if account["stale_benchmark"]:
        lines.append(f"The benchmark {account['benchmark']} has no current value, so the comparison ends earlier.")
    causes = account["waiting_symbols"]
    lines += [f"{symbol} is waiting. {causes[symbol]}" for symbol in list(causes)[:_MAX_WAITING_SHOWN]]
    if rest := list(causes)[_MAX_WAITING_SHOWN:]:
        lines.append(f"Also waiting: {join_names(rest, 5)}. `status --json` says why.")
    return lines + describe_idle_holdings(account["idle_holdings"])
