"""The words and tables of `today`, which its screen lays out in columns and the daily digest as plain lines."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from paperdesk.reporting.orders import (
    TICKET_HEADINGS,
    WAITING_HEADINGS,
    describe_status,
    describe_terms,
    ticket_row,
    trades_at_open,
    waiting_row,
)
from paperdesk.reporting.text import escape_controls, money, percent, price, quantity, rough_money, signed_money

from ..verdicts.short_form import in_words
from .today import today_report

MAX_DIGEST_LENGTH = 20_000  # a longer notification is cut, and would lose its hashes
_MAX_MOVERS, _MAX_FILLS = 5, 10


class Section(NamedTuple):
    """A titled table of text. `headings` is empty if the title says all."""

    title: str
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    footer: str = ""


def describe_day(account: dict[str, Any]) -> list[str]:
    """Return lines on an account's last session and on its whole record, each beside the benchmark."""
    currency = account["currency"]
    if account["session"] is None:
        return [f"It has {money(account['equity'])} {currency}, and has not yet seen a bar close."]
    when = account["session"] + ("" if account["session_is_over"] else " so far")
    own, other = (percent(account[key], "n/a") for key in ("day_return", "benchmark_day_return"))
    in_all, other_in_all = (percent(account[key], "n/a") for key in ("total_return", "benchmark_return"))
    return [
        f"{when}: {signed_money(account['day_profit'])} {currency}, {own} against the benchmark's {other}",
        f"Equity {money(account['equity'])}, {in_all} against {other_in_all}, drawdown {account['drawdown']:.1%}",
        f"Benchmark: {account['benchmark']}. Verdict: {in_words(account['verdict'], account['on_track'])}.",
    ]


def sections(account: dict[str, Any], max_orders: int | None = None) -> list[Section]:
    """Return the movers, the fills and the next orders of one account of a `today` report."""
    if account["session"] is None:
        return []
    max_rows = _MAX_FILLS if max_orders is None else min(max_orders, _MAX_FILLS)
    movers = [_movers(account, min(max_rows, _MAX_MOVERS))] if account["movers"] or account["day_profit"] else []
    return [*movers, _fills(account, max_rows), *_ticket(account, max_orders)]


def _movers(account: dict[str, Any], count: int) -> Section:
    movers = account["movers"]
    count += len(movers) == count + 1  # a row for the one other would take the same room
    rows = [
        [each["symbol"], each["name"], percent(each["change"]), signed_money(each["profit"])] for each in movers[:count]
    ]
    others = round(sum(each["profit"] for each in movers[count:]), 8)
    totals = [(f"{len(movers[count:]):,} others", others)] if movers[count:] else []
    totals += [part for part in (("Dividends", account["dividends"]), ("Costs", -account["costs"])) if part[1]]
    rows += [[label, "", "", signed_money(amount)] for label, amount in (*totals, ("Total", account["day_profit"]))]
    return Section("Movers", ("Symbol", "Name", "Change", "Profit"), rows)


def _fills(account: dict[str, Any], count: int) -> Section:
    fills = account["fills"]
    if not fills:
        return Section("No fills.")
    sides = [("buy" if fill["quantity"] > 0 else "sell", abs(fill["quantity"]) * fill["price"]) for fill in fills]
    largest = sorted(sorted(range(len(fills)), key=lambda index: -sides[index][1])[:count])
    rows = []
    for index in largest:
        fill, (side, value) = fills[index], sides[index]
        terms = "" if trades_at_open(fill) else describe_terms(fill)
        remark = ", ".join(filter(None, [terms, fill["reason"] and describe_status(fill), fill["cause"]]))
        figures = price(fill["price"]), rough_money(value)
        rows.append([side, quantity(abs(fill["quantity"])), fill["symbol"], fill["name"], *figures, remark])
    more = f"These are the largest. `paperdesk fills --from {account['session']}` has all." if fills[count:] else ""
    headings = "Side", "Quantity", "Symbol", "Name", "Price", "Value", "Remark"
    return Section(f"Fills: {_totals(sides, 'for')}", headings, rows, more)


def _ticket(account: dict[str, Any], count: int | None) -> list[Section]:
    def section(title: str, headings: Sequence[str], rows: list[list[str]]) -> Section:
        more = f"`paperdesk today` has all {len(rows):,}." if rows[:count] != rows else ""
        return Section(title, headings, rows[:count], more)

    found = []
    if orders := list(filter(trades_at_open, account["next_orders"])):
        totals = _totals([(order["side"], order["value"] or 0.0) for order in orders], "for about")
        found.append(section(f"Next orders: {totals}", TICKET_HEADINGS, list(map(ticket_row, orders))))
    if waiting := [order for order in account["next_orders"] if not trades_at_open(order)]:
        found.append(section("Waiting orders", WAITING_HEADINGS, list(map(waiting_row, waiting))))
    note = f'The agent said: "{account["note"]}".' if account["note"] and not account["idle"] else ""
    return found or [Section("No orders for the next open.", footer=note)]


def _totals(trades: Sequence[tuple[str, float]], word: str) -> str:
    """Return the number and value of the (side, value) pairs on each side, such as "2 sells for 5,000.00"."""
    parts = []
    for side in ("sell", "buy"):
        if values := [value for each, value in trades if each == side]:
            parts.append(f"{len(values):,} {side}{'s' * (len(values) > 1)} {word} {rough_money(sum(values))}")
    return ", ".join(parts)


def daily_digest(state_dir: Path) -> str:
    """Return the text of the daily notification: `today`, and the hash of each account's newest step."""
    report = today_report(state_dir)
    text = ""
    for max_orders in (100, 10, 0):
        blocks = [[f"! {line}" for line in report["attention"]]]
        blocks += [_account_lines(name, account, max_orders) for name, account in report["accounts"].items()]
        text = "\n\n".join("\n".join(map(escape_controls, lines)) for lines in blocks if lines)
        if len(text) <= MAX_DIGEST_LENGTH:
            break
    return text


def _account_lines(name: str, account: dict[str, Any], max_orders: int) -> list[str]:
    lines = [f"{name} ({account['agent']})", *describe_day(account), *(f"! {line}" for line in account["attention"])]
    for section in sections(account, max_orders):
        lines.append(section.title)
        lines += [f"  {_in_one_line(section.headings, row)}" for row in section.rows]
        lines += [f"  {section.footer}"] if section.footer else []
    return [*lines, f"Hash: {account['hash']}"] if account["hash"] else lines


def _in_one_line(headings: Sequence[str], row: Sequence[str]) -> str:
    """Join a row's cells by words, since a phone shows no columns."""
    forms = {"Id": "#{}", "Price": "at {}", "Last": "(last {})", "Value": "= {}", "Change": "({})", "Remark": "[{}]"}
    return " ".join(forms.get(heading, "{}").format(cell) for heading, cell in zip(headings, row, strict=True) if cell)
