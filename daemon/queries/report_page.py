"""The HTML page that `paperdesk report` writes: an overview of the desk, and a section for each account."""

from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from paperdesk.metrics.excess_text import describe_dividends, describe_excess, describe_gaps
from paperdesk.metrics.performance import METRICS
from paperdesk.reporting.charts import LOSS_COLOUR, OWN_COLOUR, equity_chart, heat_map, range_chart, shade
from paperdesk.reporting.html import chart_html, heading, page_path, paragraphs, table_html, text_table_html, write_page
from paperdesk.reporting.sections import account_sections, attribution_section, excess_section
from paperdesk.reporting.text import money, short_label
from paperdesk.reporting.trades_section import round_trips_section
from paperdesk.reporting.verdict_text import CHECK_HEADINGS, answers_of

from ...storage.reader import open_reader
from ..settings import Config
from ..verdicts.judging import AccountVerdict, desk_verdicts
from ..verdicts.short_form import in_words
from .report import MIN_DAYS, AccountReport, DeskReport, true_runs

# All accounts share one budget of points for each kind of curve, so that the page stays small however many there are.
_POINTS, _MIN_POINTS, _MAX_POINTS = 7_000, 100, 2_000
_MAX_SPANS = 200


def write_desk_report(
    config: Config, name: str | None, with_archived: bool, out: Path, in_process: bool = False
) -> dict[str, Any]:
    """Judge the accounts, write their page to an HTML file or into a folder, and return its figures."""
    verdicts = desk_verdicts(config, name, with_archived, in_process)
    with open_reader(config.state_dir) as reader:
        report = DeskReport.of(reader, verdicts)
    page = page_path(out)
    summary = {"out": str(page), **report.summary()}
    page.parent.mkdir(parents=True, exist_ok=True)
    write_desk_page(report, summary, page)
    return summary


def write_desk_page(report: DeskReport, summary: dict, path: Path) -> None:
    max_points = int(np.clip(_POINTS // max(len(report.accounts), 1), _MIN_POINTS, _MAX_POINTS))
    accounts = summary["accounts"]
    parts = [heading(f"{name}: {account['warning']}") for name, account in accounts.items() if account["warning"]]
    parts += [_overview(summary)] if accounts else []
    parts.append(paragraphs(f"{name} has not yet taken a step." for name in report.not_started))
    if len(accounts) > 1:
        about = f"Of daily returns, on the days that both accounts have. It is blank with fewer than {MIN_DAYS}."
        chart = _correlation_chart(pd.DataFrame(summary["correlation"]))
        parts += [heading("Correlation"), paragraphs([about]), chart_html(chart)]
    for name, account in report.accounts.items():
        parts += _account_section(account, accounts[name], max_points)
    title = "The rehearsal" if report.is_rehearsal else "The desk"
    if accounts:
        first = min(account["first"] for account in accounts.values())
        last = max(account["last"] for account in accounts.values())
        title += f", {first[:10]} to {last[:10]}"
    write_page(path, title, *parts)


def _overview(summary: dict) -> str:
    rows = []
    for name, account in summary["accounts"].items():
        benchmark = account["benchmark_return"]
        row = {"Account": name, "Equity": f"{money(account['equity'])} {account['currency']}"}
        row["Return"] = METRICS["total_return"].format(account["total_return"])
        row["Benchmark"] = "" if benchmark is None else METRICS["total_return"].format(benchmark)
        row |= {METRICS[key].label: METRICS[key].format(account[key]) for key in ("sharpe", "max_drawdown", "fills")}
        row["Verdict"] = in_words(account["verdict"]["verdict"], account["verdict"]["on_track"])
        row[""] = ", ".join(["shadow", *cautions(account)] if account["shadow"] else cautions(account))
        rows.append(row)
    html = table_html(pd.DataFrame(rows))
    totals = [
        (currency, total["accounts"], money(total["equity"]), money(total["profit"]))
        for currency, total in summary["totals"].items()
    ]
    if totals and len(rows) > 1:
        html += heading("Totals, by currency") + text_table_html(["Currency", "Accounts", "Equity", "Profit"], totals)
    return html


def cautions(account: dict) -> list[str]:
    """Return those of the labels "in-sample" and "caught up" that apply to at least one of an account's bars."""
    return [words for key, words in (("in_sample", "in-sample"), ("caught_up", "caught up")) if account[key]["bars"]]


def _account_section(report: AccountReport, summary: dict, max_points: int) -> list[str]:
    account, history = report.account, report.history
    span = " to ".join(short_label(summary[end]) for end in ("first", "last"))
    remarks = [f"{account.agent} on {account.interval} {account.market} bars, {span}."]
    if report.hindsight:
        remarks.append(report.hindsight)
    benchmark = pd.Series(report.steps["benchmark"])
    curves = {account.name: history.equity, f"benchmark: {report.against_benchmark.name}": benchmark}
    chart = equity_chart(curves, account.currency, max_points)

    def flag(bars: np.ndarray, name: str, colour: str, remark: str) -> None:
        """Shade the flagged bars in the chart, and remark on the profit that was made on them."""
        if not bars.any():
            return
        longest = sorted(true_runs(bars), key=lambda span: span[0] - span[1])[:_MAX_SPANS]
        shade(chart, [tuple(history.equity.index[[max(first - 1, 0), last]]) for first, last in longest], name, colour)
        flagged, rest = (f"{money(report.profit_on(part))} {account.currency}" for part in (bars, ~bars))
        remarks.append(f"{remark.format(bars.sum())}. The profit is {flagged} on those, and {rest} on the rest.")

    flag(report.in_sample, "in-sample", "#f0b429", "In-sample: the model was trained on {:,} of these bars")
    late = "Caught up: the decisions for {:,} of these bars were made afterwards"
    flag(report.caught_up, "caught up", "#8662c7", late)
    changes = report.changes()
    new_models = [change["since"].replace(tzinfo=None) for change in changes if "model" in change["changed"]]
    style = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"dash": "dot", "width": 1, "color": "#52606d"}}
    for index, time in enumerate(new_models):
        chart.add_shape(x0=time, x1=time, name="new model", legendgroup="new model", showlegend=not index, **style)
    parts = ["<hr>", heading(account.name), paragraphs(remarks), chart_html(chart)]
    parts.append(_excess_section(report, max_points))
    parts += _verdict_section(report.verdict, max_points)
    parts += account_sections(history, max_points, level=3)
    parts.append(round_trips_section(report.trades, level=3))
    if len(changes) > 1 or changes[0]["model"]:
        table = pd.DataFrame(changes).fillna("")
        table["since"] = [f"{since:%Y-%m-%d %H:%M}" for since in table["since"]]
        table["changed"] = table["changed"].map(", ".join)
        table.columns = ["Since (UTC)", "Change", "By", "Model", "Trained to"]
        parts += [heading("Models and settings", 3), table_html(table)]
    return parts


def _excess_section(report: AccountReport, max_points: int) -> str:
    record = report.against_benchmark
    excess = record.excess if record.is_enough else replace(record.excess, closes=[])
    remarks = [report.hindsight or "", describe_excess(record.name, excess)]
    if record.benchmark.kind == "series":
        benchmark = record.benchmark
        remarks.append(describe_dividends(benchmark.name, benchmark.includes_dividends, benchmark.total_return_series))
    return excess_section(excess, remarks + describe_gaps(excess), {}, max_points, level=3)


def _verdict_section(verdict: AccountVerdict, max_points: int) -> list[str]:
    parts = []
    for answer in answers_of(verdict.summary()):
        parts += [heading(f"{answer.question} {answer.short}", 3), paragraphs(answer.sentences)]
        if answer.rows and (tracking := verdict.track.tracking):
            about = "The band holds 95% of sound records on any one day, so a sound record may leave it now and then."
            parts += [
                text_table_html(CHECK_HEADINGS, answer.rows),
                chart_html(range_chart(tracking.expected_range(), max_points)),
            ]
            parts.append(paragraphs([about]))
    return [*parts, attribution_section(verdict.attribution, 3)] if verdict.attribution else parts


def _correlation_chart(correlation: pd.DataFrame) -> go.Figure:
    names = [escape(str(name)) for name in correlation.columns]
    colours = [LOSS_COLOUR, "white", OWN_COLOUR]
    chart = heat_map(correlation, ".2f", x=names, y=names, hoverinfo="x+y+text", zmin=-1, zmax=1, colorscale=colours)
    chart.update_xaxes(showgrid=False).update_yaxes(autorange="reversed", showgrid=False)
    return chart.update_layout(height=80 + 32 * len(names), width=min(160 + 90 * len(names), 960))
