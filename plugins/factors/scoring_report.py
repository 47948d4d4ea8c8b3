"""The tables of a factor scoring as text, and the HTML page that `paperdesk factor --report` writes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from paperdesk.metrics.performance import METRICS, Metric

from .scoring import FactorScoring

TextTable = tuple[list[str], list[list[str]]]  # the headings and the rows

METHOD = (
    "Deciles are formed each month, and their returns are annual and before costs. Excess is the top one's over equal "
    "weights; Sharpe and drawdown are those of the excess. Turnover is the share of the top decile replaced each month."
)
_HEADLINE = {key: METRICS[key] for key in ("ic", "rank_ic", "icir", "coverage")}
_PORTFOLIO = {
    "long": Metric("Top", "{:.2%}"),
    "long_short": Metric("Long-short", "{:.2%}"),
    "excess": Metric("Excess", "{:.2%}"),
    "sharpe": METRICS["sharpe"],
    "max_drawdown": Metric("Drawdown", "{:.2%}"),
    "turnover": Metric("Turnover", "{:.2%}"),
}
_STYLES = {
    "correlation": Metric("Correlation", "{:+.2f}"),
    "rank_ic": METRICS["rank_ic"]._replace(label="Its rank IC"),
    "icir": METRICS["icir"]._replace(label="Its ICIR"),
}
_MEMBERS = {"weight": Metric("Weight", "{:+.3f}"), "rank_ic": METRICS["rank_ic"], "icir": METRICS["icir"]}
_MAX_CHARTS = 20
_MAX_COLUMNS = 10


def write_scoring_page(scoring: FactorScoring, path: Path) -> None:
    # Imported here, since plotly is slow to load and the terminal's tables do without it.
    from paperdesk.reporting.charts import factor_chart
    from paperdesk.reporting.html import chart_html, heading, paragraphs, text_table_html, write_page

    def html(tables: Iterator[TextTable]) -> str:
        return "".join("<br>" + text_table_html(*table) for table in tables)

    remarks = [METHOD, *scoring.remarks()]
    if len(scoring.factors) > _MAX_CHARTS:
        remarks.append(f"Only the first {_MAX_CHARTS} have charts.")
    parts = [html(overview_tables(scoring)), paragraphs(remarks)]
    for factor, figures in zip(scoring.factors[:_MAX_CHARTS], scoring.figures, strict=False):
        parts += [heading(factor.name), chart_html(factor_chart(factor, figures)), html(detail_tables(figures))]
    if scoring.members:
        parts += [heading("The pool's formulas"), html(member_tables(scoring.members))]
    write_page(path, scoring.title, *parts)


def overview_tables(scoring: FactorScoring) -> Iterator[TextTable]:
    """Yield a table of ICs and a table of portfolio returns, each with a row for every factor."""
    rows = {figures["formula"]: figures for figures in scoring.figures}
    yield _table("Formula", rows, _HEADLINE)
    yield _table("Formula", rows, _PORTFOLIO)


def detail_tables(figures: Mapping[str, Any]) -> Iterator[TextTable]:
    """Yield one factor's tables: return by decile, rank IC by year and by delay, and correlation with styles."""

    def one_row_tables(heading: str, name: str, values: Mapping[Any, float]) -> Iterator[TextTable]:
        for first in range(0, len(values), _MAX_COLUMNS):
            keys = list(values)[first : first + _MAX_COLUMNS]
            yield _table(heading, {name: values}, {key: Metric(str(key), "{:.1%}") for key in keys})

    yield from one_row_tables("Decile", "Return", dict(enumerate(figures["deciles"], start=1)))
    yield from one_row_tables("Year", "Rank IC", figures["by_year"])
    yield from one_row_tables("Bars later", "Rank IC", figures["decay"])
    yield _table("Style", figures["styles"], _STYLES)


def member_tables(members: Sequence[Mapping[str, Any]]) -> Iterator[TextTable]:
    """Yield the table of a mined pool's formulas and their weights, or nothing if there are none."""
    if members:
        yield _table("Heaviest formulas", {member["formula"]: member for member in members}, _MEMBERS)


def _table(heading: str, rows: Mapping[str, Mapping[Any, Any]], columns: Mapping[Any, Metric]) -> TextTable:
    texts = [[name, *(_cell(row[key], metric) for key, metric in columns.items())] for name, row in rows.items()]
    return [heading, *(metric.label for metric in columns.values())], texts


def _cell(value: float, metric: Metric) -> str:
    if not math.isfinite(value):
        return "-"
    return metric.pattern.format(value) if abs(value) < 1e4 else f"{value:.1e}"
