"""The screens of `positions`, `orders`, `fills` and `log`."""

from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from paperdesk.metrics.performance import NOTABLE_IDLE_DAYS, describe_idle
from paperdesk.reporting.orders import (
    TICKET_HEADINGS,
    WAITING_HEADINGS,
    describe_outcome,
    describe_status,
    describe_terms,
    ticket_row,
    trades_at_open,
    waiting_row,
)
from paperdesk.reporting.text import money, price, quantity, short_label, to_the_minute

from ..output import coloured_return, plain, table
from .columns import fitted_table

Rows = list[dict[str, Any]]


def render_positions(report: dict[str, Any]) -> RenderableType:
    parts: list[RenderableType] = []
    for name, account in report.items():
        when = f"at the close of the bar {short_label(account['time'])}" if account["time"] else "before its first bar"
        parts += [Text(), plain(f"{name} {when}, in {account['currency']}", "bold"), _holdings(account)]
        for held in account["positions"]:
            if held["idle_days"] >= NOTABLE_IDLE_DAYS:
                idle = describe_idle(held["idle_days"], held["written_down"])
                parts.append(plain(f"{name}: {held['symbol']} has had {idle}.", "yellow"))
    return Group(*parts[1:]) if parts else Text("Nothing is held.")


def _holdings(account: dict[str, Any]) -> RenderableType:
    rows: list[list[str | Text]] = []
    for held in account["positions"]:
        figures = quantity(held["quantity"]), price(held["cost"]), price(held["price"]), money(held["value"])
        rows.append([held["symbol"], held["name"], *figures, f"{held['weight']:.1%}", coloured_return(held["gain"])])
    for key, label in {"other_positions": "Others", "accrued": "Accrued", "cash": "Cash", "equity": "Total"}.items():
        if account[key] or key in ("cash", "equity"):
            weight = f"{account[key] / account['equity']:.1%}" if account["equity"] else ""
            style = "bold" if key == "equity" else ""
            rows.append([Text(cell, style) for cell in (label, "", "", "", "", money(account[key]), weight, "")])
    return fitted_table(["Symbol", "Name", "Quantity", "Cost", "Price", "Value", "Weight", "Gain"], rows, ["Cost"])


def render_fills(fills: Rows) -> RenderableType:
    if not fills:
        return Text("No fills.")
    rows = (
        [*_trade_key(fill), quantity(fill["quantity"], signed=True), price(fill["price"]), money(fill["fee"])]
        for fill in fills
    )
    return fitted_table(["Account", "Bar", "Symbol", "Name", "Quantity", "Price", "Fee"], rows, ["Name"])


def render_orders(orders: dict[str, Rows]) -> RenderableType:
    rows = [
        [*_trade_key(trade), _numbered_terms(trade), *wanted_and_filled(trade), _outcome(trade)]
        for trade in orders["past"]
    ]
    headings = ["Account", "Bar", "Symbol", "Name", "Order", "Wanted", "Filled", "Outcome"]
    past = fitted_table(headings, rows, ["Name"]) if rows else Text("No past orders.")
    waiting: list[RenderableType] = []
    if rows := [[order["account"], *ticket_row(order)] for order in orders["waiting"] if trades_at_open(order)]:
        at_open = fitted_table(["Account", *TICKET_HEADINGS], rows, ["Last", "Name"])
        waiting += [Text(), Text("At the next open", "bold"), at_open]
    waiting += waiting_orders_table(orders["waiting"])
    return Group(past, *(waiting or [Text(), Text("Nothing is waiting.")]))


def waiting_orders_table(orders: Rows) -> list[RenderableType]:
    """Return a titled table of those among the next orders that wait for their price, or nothing without any."""
    rows = [[order["account"], *waiting_row(order)] for order in orders if not trades_at_open(order)]
    listed = fitted_table(["Account", *WAITING_HEADINGS], rows, ["Value", "Name", "Last"])
    return [Text(), Text("Waiting orders", "bold"), listed] if rows else []


def _numbered_terms(trade: dict[str, Any]) -> str:
    return f"#{trade['order']} {describe_terms(trade)}".strip() if trade["order"] else ""


def _outcome(trade: dict[str, Any]) -> str:
    return describe_status(trade) if trade["order"] else describe_outcome(trade)


def _trade_key(trade: dict[str, Any]) -> list[str]:
    return [trade["account"], short_label(trade["time"]), trade["symbol"], trade["name"]]


def wanted_and_filled(trade: dict[str, Any]) -> list[str]:
    return [quantity(trade["wanted"], signed=True), quantity(trade["quantity"], signed=True)]


def render_log(lines: Rows) -> RenderableType:
    colours = {"error": "red", "warning": "yellow"}
    rows = (
        [to_the_minute(line["time"]), line["account"] or "", plain(line["message"], colours.get(line["level"], ""))]
        for line in lines
    )
    return table([], ["Time (UTC)", "Account"], rows, "Event") if lines else Text("No events.")
