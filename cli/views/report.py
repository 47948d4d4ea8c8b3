"""`report`, in the terminal."""

from typing import Any

from rich.console import Group, RenderableType

from paperdesk.metrics.performance import COSTS
from paperdesk.reporting.text import money

from ..output import plain, table
from .desk_page import cautions


def render_desk_report(summary: dict[str, Any]) -> RenderableType:
    rows, remarks = [], []
    for name, account in summary["accounts"].items():
        profit = account["profit"]
        costs = round(sum(profit[cost] for cost in COSTS), 8)
        rows.append(
            [name, account["currency"], *map(money, (profit["price"], profit["dividends"], costs, profit["total"]))]
        )
        remarks += [f"{name}: some of its bars are {' or '.join(marks)}."] if (marks := cautions(account)) else []
        if account["hindsight"]:
            remarks.append(f"{name}: {account['hindsight']}")
    remarks += [f"{name} has not yet taken a step." for name in summary["not_started"]]
    profits = [table(["Account", "In"], ["Price", "Dividends", "Costs", "Profit"], rows), plain("")] if rows else []
    return Group(*profits, *(plain(remark, "yellow") for remark in remarks), plain(f"Wrote {summary['out']}."))
