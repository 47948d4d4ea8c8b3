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
from paperdesk.market.times import DAY, MINUTE, day_number, moment
from paperdesk.market.venues import Market
from paperdesk.metrics.performance import Performance
from paperdesk.reporting.idle_holdings import NOTABLE_IDLE_DAYS, describe_idle_holdings
from paperdesk.reporting.text import age, bar_label, escape_controls, money, when

from ...storage.lock import daemon_is_up
from ...storage.outages import read_outages
from ...storage.reader import AccountSnapshot, has_ledger, open_reader

_MAX_WAITING_SHOWN = 3


def status_report(state_dir: Path, with_archived: bool = False) -> dict[str, Any]:
    report: dict[str, Any] = {"running": daemon_is_up(state_dir), "rehearsal": None, "time": None, "accounts": {}}
    if not has_ledger(state_dir):
        return report
    with open_reader(state_dir) as ledger:
        now, desk = ledger.now(), ledger.desk
        is_down = not (desk.rehearsal_from or report["running"])
        waiting = {number: each.causes for number, each in read_outages(state_dir).accounts.items()}
        return report | {
            "rehearsal": {"from": desk.rehearsal_from, "to": desk.rehearsal_to} if desk.rehearsal_from else None,
            "time": moment(now).isoformat(timespec="seconds"),
            "accounts": {
                account.name: _account(ledger.standing(account), now, is_down, waiting.get(account.id, {}))
                for account in ledger.accounts(with_archived=with_archived)
            },
        }


def _account(standing: AccountSnapshot, now: float, is_down: bool, waiting: dict[str, str]) -> dict[str, Any]:
    account, step, books, setting = standing.account, standing.step, standing.books, standing.setting
    cash = account.initial_cash
    opening = defaultdict(int, cash=cash, equity=cash, peak=cash, day_start_equity=cash)
    totals = books.all_totals() if books else opening
    state, why = _state(standing, Reason(totals["halted"]), now if is_down else None)
    trained_until = (day_number(date.fromisoformat(setting.model_last)) + 1) * DAY if setting.model_last else None
    return {
        "agent": account.agent,
        "market": account.market,
        "interval": account.interval,
        "currency": account.currency,
        "state": state,
        "why": why,
        **asdict(Performance.of(totals, cash, cast(Market, account.market))),
        "positions": {held.symbol: held.quantity for held, _ in standing.positions if held.quantity},
        "idle_holdings": {
            held.symbol: {"idle_days": held.idle_days, "written_down": held.written_down}
            for held, _ in standing.positions
            if held.idle_days >= NOTABLE_IDLE_DAYS
        },
        "waiting_symbols": {} if state in ("archived", "retired") else waiting,
        "benchmark": setting.config["benchmark"] or BENCHMARK_AGENT,
        "benchmark_return": None if standing.lacks_benchmark else step.benchmark / cash - 1 if step else 0.0,
        "last_bar": step and bar_label(step.bar, account.interval),
        "data_age": step and now - step.closed_at,
        "model": setting.model,
        "model_age": trained_until and now - trained_until,
        "in_sample": standing.in_sample,
        "hindsight": standing.hindsight,
        "stale_series": list(standing.stale_series),
        "agent_status": _agent_status(books.agent_state if books else {}),
        "next_action": _next_action(standing, state, now),
    }


def _agent_status(state: dict[str, Any]) -> dict[str, Any] | None:
    """An agent may keep a `text` for the screen, with any figures beside it, in `state["status"]`."""
    status = state.get("status")
    return status if isinstance(status, dict) and "text" in status else None


def _state(standing: AccountSnapshot, halted: Reason, now: float | None) -> tuple[str, str | None]:
    account, books = standing.account, standing.books
    resume = f"`paperdesk resume {quote(account.name)}`"
    if account.archived_at is not None:
        return "archived", None
    if not account.configured:
        return "retired", "It is no longer in the config."
    if account.fault:
        return ("halted", f"The agent failed: {account.fault.rstrip('.')}. Fix that, restart, and run {resume}.")
    if halted:
        return "halted", f"It holds nothing new after a {display_name(halted)}, until you run {resume}."
    if account.waiting_for:
        return (
            "stale" if account.troubled else "waiting",
            f"{account.waiting_for[0].upper()}{account.waiting_for[1:].rstrip('.')}.",
        )
    if account.paused:
        return "paused", f"The agent is not asked until you run {resume}."
    # A running daemon says this itself, with the cause.
    if books and now and now > books.next_close + MINUTE:
        return "stale", f"The daemon is down, and has not seen the bar that closed at {when(books.next_close)} UTC."
    return "trading", None


def _next_action(standing: AccountSnapshot, state: str, now: float) -> str:
    if standing.commands:
        return standing.commands[0].action
    if state in ("archived", "retired", "stale", "waiting"):
        return state
    if waiting := sum(bool(held.request or held.forced) for held, _ in standing.positions):
        return f"fill {waiting} at open"
    if state != "trading":
        return state
    if standing.books is None:
        return "await 1st bar"
    wait = standing.books.next_close - now
    return f"decide in {age(wait)}" if wait > 0 else "await bar"


def account_warnings(account: dict[str, Any]) -> list[str]:
    in_sample = ["Its model was trained on some of these dates, so the result is in-sample."] * account["in_sample"]
    stale = "The series {} is stale or not yet released, so the agent has no value for it."
    stale_series = [stale.format(name) for name in account["stale_series"]]
    waiting = _describe_waiting(account["waiting_symbols"])
    hindsight = [account["hindsight"]] if account["hindsight"] else []
    return in_sample + hindsight + stale_series + waiting + describe_idle_holdings(account["idle_holdings"])


def _describe_waiting(causes: dict[str, str]) -> list[str]:
    """Return a sentence for each of the first symbols that wait for their data, and one for the rest."""
    lines = [f"{symbol} is waiting. {cause}" for symbol, cause in list(causes.items())[:_MAX_WAITING_SHOWN]]
    if rest := list(causes)[_MAX_WAITING_SHOWN:]:
        lines.append(f"Also waiting: {join_names(rest, 5)}. `status --json` says why.")
    return lines


def _against(benchmark_return: float | None) -> str:
    return "" if benchmark_return is None else f" against {benchmark_return:+.2%}"


def digest_text(report: dict[str, Any]) -> str:
    return "\n".join(
        f"{escape_controls(name)}: {money(account['equity'])} {account['currency']}, {account['total_return']:+.2%}"
        f"{_against(account['benchmark_return'])}, drawdown {account['drawdown']:.1%}, {account['fills']:,} fills. "
        f"{' '.join([*account_warnings(account), account['why'] or ''])}".strip()
        for name, account in report["accounts"].items()
    )
