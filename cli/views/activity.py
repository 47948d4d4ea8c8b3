"""The screens of `positions`, `orders`, `fills` and `log`."""

from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from paperdesk.metrics.performance import NOTABLE_IDLE_DAYS, describe_idle
from paperdesk.reporting.orders import TICKET_HEADINGS, describe_outcome, ticket_row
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
    parts: list[RenderableType] = [Text("No past orders."), Text(), Text("Nothing is waiting.")]
    if orders["past"]:
        rows = ([*_trade_key(trade), *wanted_and_filled(trade), describe_outcome(trade)] for trade in orders["past"])
        parts[0] = fitted_table(["Account", "Bar", "Symbol", "Name", "Wanted", "Filled", "Outcome"], rows, ["Name"])
    if orders["waiting"]:
        rows = ([order["account"], *ticket_row(order)] for order in orders["waiting"])
        parts[2:] = [Text("Waiting", "bold"), fitted_table(["Account", *TICKET_HEADINGS], rows, ["Last", "Name"])]
    return Group(*parts)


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
