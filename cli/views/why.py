"""`why`: one bar's decision, and what came of it."""

from typing import Any, cast

from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from paperdesk.errors import InputError, join_names
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.times import DAY, midnight, parse_interval, parse_moment
from paperdesk.market.venues import Market
from paperdesk.reporting.text import bar_label, money, price, short_label

from ...storage.reader import Reader
from ...storage.tables import Account, SettingsVersion
from ..output import plain, table
from .ledger import event_text, outcome, request_text, sizes, trade

_MAX_VALUES = 24


def why_report(ledger: Reader, name: str, at: str | None, symbol: str | None = None) -> dict[str, Any]:
    (account,) = ledger.accounts(name)
    step = ledger.step(account, _last_label(at, account) if at else None)
    if step is None:
        cause = account.fault or account.waiting_for or "no bar has closed since it was opened"
        raise InputError(
            f"{name} had made no decision by {at}. Choose a later --at, or leave it out."
            if ledger.step(account)
            else f"{name} has made no decision yet: {cause.rstrip('.')}. `paperdesk status` shows what it waits for."
        )
    following, detail, entries = ledger.step_after(step), step.detail or {}, ledger.entries_at(step)
    later_entries = ledger.entries_at(following) if following else []
    setting = ledger.session.get_one(SettingsVersion, step.setting_id)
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
        "events": [event_text(entry) for entry in entries if entry.event != "trade"],
        "at_this_open": [trade(entry, account) for entry in entries if entry.event == "trade"],
        "note": step.note,
        "because": detail.get("because", {}),
        "requests": detail.get("requests", {}),
        "closes_others": detail.get("closes_others", False),
        "together": detail.get("together", False),
        "next_bar": following and bar_label(following.bar, account.interval),
        "at_next_open": [trade(entry, account) for entry in later_entries if entry.event == "trade"],
    }
    return narrowed(report, symbol, cast(Market, account.market)) if symbol else report


def _last_label(at: str, account: Account) -> int:
    """A bare date means that day's last bar."""
    typed = parse_moment(at, "--at")
    if ":" in at or parse_interval(account.interval) == DAY:
        return int(typed.timestamp())
    return midnight(typed.date(), cast(Market, account.market)) + DAY - 1


def render_why(report: dict[str, Any]) -> RenderableType:
    model = f", model {report['model']}" if report["model"] else ""
    late = " (caught up after downtime)" if report["caught_up"] else ""
    parts: list[RenderableType] = [
        plain(f"{report['account']} ({report['agent']}{model}) on the bar {short_label(report['time'])}{late}", "bold"),
        plain(f"Equity {money(report['equity'])} {report['currency']}, of which cash {money(report['cash'])}"),
        *[Text("In-sample: the model was trained on this date.", "yellow")] * report["in_sample"],
    ]

    def section(title: str, *content: RenderableType) -> None:
        parts.extend([Text(), Text(title, "bold"), Padding.indent(Group(*content), 2)])

    if report["events"] or report["at_this_open"]:
        section("Earlier in this bar", *map(plain, report["events"]), *_trades(report["at_this_open"]))
    asked = [plain(f"{symbol}: {request_text(*request)}") for symbol, request in report["requests"].items()]
    asked += [Text("close every other position")] * report["closes_others"]
    asked += [Text("all of these, or none")] * (report["together"] and len(report["requests"]) > 1)
    section("Decision at its close" if asked else "No new request at its close", plain(report["note"]), *asked)
    if report["because"]:
        section("Because", render_shares(report) or _reasons(report["because"]))
    if report["at_next_open"]:
        section(f"At the next open, {short_label(report['next_bar'])}", *_trades(report["at_next_open"]))
    elif asked:
        met = "Nothing to trade: each target was already met, to the nearest lot, or still held up."
        section("At the next open", Text(met if report["next_bar"] else "It has not been seen yet."))
    return Group(*parts)


def _trades(trades: list[dict[str, Any]]) -> list[Table]:
    costs = {"fee": "Fees"}
    if any(trade["spread"] for trade in trades):  # a fixed slippage has no parts
        costs |= {"spread": "Spread", "impact": "Impact"}
    rows = (
        [r["symbol"], *sizes(r), price(r["price"]), *(money(r[name]) for name in costs), outcome(r)] for r in trades
    )
    return [table(["Symbol"], ["Wanted", "Permitted", "Price", *costs.values()], rows, "Outcome")] if trades else []


def _reasons(because: dict[str, Any]) -> Table:
    grid = Table.grid(padding=(0, 2))
    for name, value in because.items():
        # Columns wrap between values, never inside one.
        grid.add_row(plain(name), Columns(map(plain, _values(value)), padding=(0, 3)))
    return grid


def _values(value: Any) -> list[str]:
    if not isinstance(value, dict | list):
        return [f"{value:.4g}" if isinstance(value, float) else str(value)]
    named = value.items() if isinstance(value, dict) else [("", item) for item in value]
    texts = [f"{name} {', '.join(_values(item))}".strip() for name, item in named]
    return texts[:_MAX_VALUES] + ["…"] * (len(texts) > _MAX_VALUES)


_SHOWN = 12


def narrowed(report: dict[str, Any], typed: str, market: Market) -> dict[str, Any]:
    """The report with only this symbol's request, reasons and trades."""
    requests = report["requests"]
    symbol = typed if typed in requests else canonical_symbol(typed, market)
    if symbol not in requests:
        # No likeness is suggested, since a code that differs by a digit is another stock.
        named = f"A decision keeps reasons only for those that it names: {join_names(requests)}."
        fix = named if requests else "Choose a bar with a trade, with --at."
        raise InputError(f"{report['account']} asked for nothing of {typed!r} on {report['time']}. {fix}")
    because = {
        name: {symbol: value[symbol]} if isinstance(value, dict) and symbol in value else value
        for name, value in report["because"].items()
    }
    trades = {
        key: [each for each in report[key] if each["symbol"] == symbol] for key in ("at_this_open", "at_next_open")
    }
    return report | trades | {"requests": {symbol: requests[symbol]}, "because": because}


def render_shares(report: dict[str, Any]) -> RenderableType | None:
    """The first symbol's shares, largest first. None if the reasons are of another kind."""
    shares, symbol = dict(report["because"]), next(iter(report["requests"]), None)
    by_symbol = all(isinstance(value, dict) and isinstance(value.get(symbol), float) for value in shares.values())
    if not by_symbol or len(shares) < 2 or (scores := shares.pop("score", None)) is None:
        return None
    if scores[symbol] != scores[symbol]:
        return plain(f"{symbol} has no score: it could not be ranked on this bar.")
    rows = sorted(((values[symbol], name) for name, values in shares.items()), key=lambda row: -abs(row[0]))
    if rest := rows[_SHOWN:]:
        rows[_SHOWN:] = [(sum(share for share, _ in rest), f"the other {len(rest)}, which --json lists")]
    hint = " --symbol shows another." * (len(scores) > 1)
    return Group(
        plain(f"{symbol} scored {scores[symbol]:+.3f}.{hint}"),
        table([], ["Share"], ((f"{share:+.3f}", name) for share, name in rows), "Of"),
    )
