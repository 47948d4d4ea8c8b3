"""`report`: the desk as one HTML page."""

from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from paperdesk.evaluation.backtest import format_metric
from paperdesk.reporting.charts import equity_chart, shade
from paperdesk.reporting.html import LOSS_COLOUR, OWN_COLOUR, drawn, grid, heading, paragraphs, write_page
from paperdesk.reporting.sections import record_sections
from paperdesk.reporting.text import money, short_label

from ...daemon.queries.report import MIN_DAYS, AccountReport, DeskReport, spans_of

# A curve's points for all accounts together, so that the page stays small however many there are.
_POINTS, _MIN_POINTS, _MAX_POINTS = 7_000, 100, 2_000
_MAX_SPANS = 200


def write_desk_page(review: DeskReport, summary: dict, path: Path) -> None:
    most = int(np.clip(_POINTS // max(len(review.accounts), 1), _MIN_POINTS, _MAX_POINTS))
    accounts = summary["accounts"]
    parts = [_overview(summary)] if accounts else []
    parts.append(paragraphs(f"{name} has not yet taken a step." for name in review.unstarted))
    if len(accounts) > 1:
        about = f"Of daily returns, on the days that both accounts have. It is blank with fewer than {MIN_DAYS}."
        parts += [heading("Correlation"), paragraphs([about]), drawn(_heat_map(pd.DataFrame(summary["correlation"])))]
    for name, account in review.accounts.items():
        parts += _account(account, accounts[name], most)
    title = "The rehearsal" if review.is_rehearsal else "The desk"
    if accounts:
        first, last = (pick(each[end] for each in accounts.values()) for pick, end in ((min, "first"), (max, "last")))
        title += f", {first[:10]} to {last[:10]}"
    write_page(path, title, *parts)


def _overview(summary: dict) -> str:
    accounts = [
        {
            "Account": name,
            "Equity": f"{money(account['equity'])} {account['currency']}",
            "Return": format_metric(account["total_return"], "{:+,.2%}"),
            "Benchmark": ""
            if account["benchmark_return"] is None
            else format_metric(account["benchmark_return"], "{:+,.2%}"),
            "Sharpe": f"{account['sharpe']:.2f}",
            "Max drawdown": f"{account['max_drawdown']:.2%}",
            "Fills": f"{account['fills']:,}",
            "": ", ".join(["shadow"] * account["shadow"] + cautions(account)),
        }
        for name, account in summary["accounts"].items()
    ]
    totals = [
        {
            "Currency": name,
            "Accounts": total["accounts"],
            "Equity": money(total["equity"]),
            "Profit": money(total["profit"]),
        }
        for name, total in summary["totals"].items()
    ]
    by_currency = heading("Totals, by currency") + grid(pd.DataFrame(totals)) if totals and len(accounts) > 1 else ""
    return grid(pd.DataFrame(accounts)) + by_currency


def cautions(account: dict) -> list[str]:
    return [words for key, words in (("in_sample", "in-sample"), ("caught_up", "caught up")) if account[key]["bars"]]


def _account(review: AccountReport, summary: dict, most: int) -> list[str]:
    account, record = review.account, review.record
    span = " to ".join(short_label(summary[end]) for end in ("first", "last"))
    remarks = [f"{account.agent} on {account.interval} {account.market} bars, {span}."]
    if review.hindsight:
        remarks.append(review.hindsight)
    chart = equity_chart(
        {account.name: record.equity, f"benchmark: {review.benchmark_name}": pd.Series(review.steps["benchmark"])},
        account.currency,
        most,
    )
    for bars, name, colour, cause in (
        (review.in_sample, "in-sample", "#f0b429", "In-sample: the model was trained on {} of these bars"),
        (
            review.caught_up,
            "caught up",
            "#8662c7",
            "Caught up: the decisions for {} of these bars were made afterwards",
        ),
    ):
        if bars.any():
            longest = sorted(spans_of(bars), key=lambda span: span[0] - span[1])[:_MAX_SPANS]
            shade(
                chart, [tuple(record.equity.index[[max(first - 1, 0), last]]) for first, last in longest], name, colour
            )
            theirs, others = (f"{money(review.profit_on(part))} {account.currency}" for part in (bars, ~bars))
            remarks.append(
                f"{cause.format(f'{bars.sum():,}')}. The profit is {theirs} on those, and {others} on the rest."
            )
    changes = review.changes()
    _mark(chart, [change["since"].replace(tzinfo=None) for change in changes if "model" in change["changed"]])
    parts = ["<hr>", heading(account.name), paragraphs(remarks), drawn(chart), *record_sections(record, most, level=3)]
    if len(changes) > 1 or changes[0]["model"]:
        rows = [
            (
                f"{change['since']:%Y-%m-%d %H:%M}",
                ", ".join(change["changed"]),
                change["origin"],
                change["model"],
                change["trained_to"],
            )
            for change in changes
        ]
        table = pd.DataFrame(rows, columns=["Since (UTC)", "Change", "By", "Model", "Trained to"]).fillna("")
        parts += [heading("Models and settings", 3), grid(table)]
    return parts


def _mark(chart: go.Figure, times: list) -> None:
    look = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"dash": "dot", "width": 1, "color": "#52606d"}}
    for index, time in enumerate(times):
        chart.add_shape(x0=time, x1=time, name="new model", legendgroup="new model", showlegend=not index, **look)


def _heat_map(correlation: pd.DataFrame) -> go.Figure:
    names = [escape(str(name)) for name in correlation.columns]
    cells = go.Heatmap(
        x=names,
        y=names,
        z=correlation,
        text=correlation.map(lambda value: "" if np.isnan(value) else f"{value:.2f}"),
        texttemplate="%{text}",
        hoverinfo="x+y+text",
        zmin=-1,
        zmax=1,
        colorscale=[LOSS_COLOUR, "white", OWN_COLOUR],
        showscale=False,
    )
    chart = go.Figure(cells).update_xaxes(type="category", showgrid=False)
    chart.update_yaxes(type="category", autorange="reversed", showgrid=False)
    return chart.update_layout(height=80 + 32 * len(names), width=min(160 + 90 * len(names), 960))
