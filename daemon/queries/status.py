"""Each account's state and figures, for `status` and the daily digest."""

from collections import defaultdict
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
from paperdesk.metrics.performance import NOTABLE_IDLE_DAYS, Performance, describe_idle_holdings
from paperdesk.reporting.text import bar_label, duration, escape_controls, money, utc_time

from ...storage.database import daemon_is_up
from ...storage.outages import read_outages
from ...storage.reader import AccountSnapshot, Reader, has_ledger, open_reader
from ...storage.scheduled_backups import read_record
from ...storage.tables import Account
from ..verdicts.short_form import in_words, stored_answer

_MAX_WAITING_SHOWN = 3


def status_report(state_dir: Path, with_archived: bool = False) -> dict[str, Any]:
    """Return whether the daemon is running, and each account's state, performance and next action."""
    report: dict[str, Any] = {"running": daemon_is_up(state_dir), "rehearsal": None, "time": None, "accounts": {}}
    if not has_ledger(state_dir):
        return report
    with open_reader(state_dir) as reader:
        now = reader.now()
        desk = reader.desk
        is_down = not (desk.rehearsal_from or report["running"])
        waiting = {account_id: outage.causes for account_id, outage in read_outages(state_dir).accounts.items()}
        return report | {
            "rehearsal": {"from": desk.rehearsal_from, "to": desk.rehearsal_to} if desk.rehearsal_from else None,
            "time": utc_datetime(now).isoformat(timespec="seconds"),
            "backup_warning": read_record(state_dir).warning(now, report["running"]),
            "accounts": {
                account.name: _account(reader, account, now, is_down, waiting.get(account.id, {}))
                for account in reader.accounts(with_archived=with_archived)
            },
        }


def _account(reader: Reader, account: Account, now: float, is_down: bool, waiting: dict[str, str]) -> dict[str, Any]:
    snapshot = reader.snapshot(account)
    step, books, version, record = snapshot.step, snapshot.books, snapshot.version, reader.excess(snapshot)
    cash = account.initial_cash
    opening = defaultdict(int, cash=cash, equity=cash, peak=cash, day_start_equity=cash)
    totals = books.all_totals() if books else opening
    totals["short_rate_drag"] = snapshot.short_rate_drag
    state, why = _state(snapshot, Reason(totals["halted"]), now, is_down)
    trained_until = (day_number(date.fromisoformat(version.model_last)) + 1) * DAY if version.model_last else None
    benchmark_return = step.benchmark / cash - 1 if step else 0.0
    is_held = record.benchmark.kind == "hold"
    agent_status = books.agent_state.get("status") if books else None
    return {
        "agent": account.agent,
        "market": account.market,
        "interval": account.interval,
        "currency": account.currency,
        "state": state,
        "why": why,
        **asdict(Performance.of(totals, cash, cast(Market, account.market))),
        "positions": {held.symbol: held.quantity for held in snapshot.positions if held.quantity},
        "idle_holdings": {
            held.symbol: {"idle_days": held.idle_days, "written_down": held.written_down}
            for held in snapshot.positions
            if held.idle_days >= NOTABLE_IDLE_DAYS
        },
        "waiting_symbols": {} if state in ("archived", "retired") else waiting,
        "benchmark": (version.config["benchmark"] or BENCHMARK_AGENT) if is_held else record.benchmark.name,
        "benchmark_return": benchmark_return if record.has_values or not step else None,
        **record.summary(),
        "stale_benchmark": snapshot.has_stale_benchmark,
        "last_bar": step and bar_label(step.bar, account.interval),
        "data_age": step and now - step.closed_at,
        "model": version.model,
        "model_age": trained_until and now - trained_until,
        "in_sample": snapshot.in_sample,
        "hindsight": snapshot.hindsight,
        "stale_series": list(snapshot.stale_series),
        "agent_status": agent_status if isinstance(agent_status, dict) and "text" in agent_status else None,
        **stored_answer(snapshot),
        "next_action": _next_action(snapshot, state, now),
    }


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


def _next_action(snapshot: AccountSnapshot, state: str, now: float) -> str:
    if snapshot.commands:
        return snapshot.commands[0].action
    if state in ("archived", "retired", "stale", "waiting"):
        return state
    if waiting := sum(bool(held.request or held.forced) for held in snapshot.positions):
        return f"fill {waiting} at open"
    if state != "trading":
        return state
    if snapshot.books is None:
        return "await 1st bar"
    wait = snapshot.books.next_close - now
    return f"decide in {duration(wait)}" if wait > 0 else "await bar"


def account_warnings(account: dict[str, Any]) -> list[str]:
    """Return a sentence for each thing that a user should know about one account of a status report."""
    lines = []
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


def daily_digest(state_dir: Path) -> str:
    """Return the text of the daily notification, which has each account's figures and the hash of its newest step."""
    with open_reader(state_dir) as reader:
        hashes = {account.name: reader.newest_hash(account) for account in reader.accounts()}
    report = status_report(state_dir)
    lines = []
    for name, account in report["accounts"].items():
        benchmark = "" if account["benchmark_return"] is None else f" against {account['benchmark_return']:+.2%}"
        notes = [
            f"Verdict: {in_words(account['verdict'], account['on_track'])}.",
            *account_warnings(account),
            *filter(None, [account["why"]]),
        ]
        if hashes.get(name):
            notes.append(f"Hash: {hashes[name]}")
        lines.append(
            f"{escape_controls(name)}: {money(account['equity'])} {account['currency']}, {account['total_return']:+.2%}"
            f"{benchmark}, drawdown {account['drawdown']:.1%}, {account['fills']:,} fills. {' '.join(notes)}".strip()
        )
    if report["backup_warning"]:
        lines.append(report["backup_warning"])
    return "\n".join(lines)
