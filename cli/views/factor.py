"""The results of `factor`, for the terminal and as a page."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Group, RenderableType
from rich.text import Text

from ...plugins.factors.scoring import FactorScoring
from ..output import Curve, plain, plot, table

Grid = tuple[list[str], list[list[str]]]  # the headings and the rows

_HEADLINE = {"IC": "ic", "Rank IC": "rank_ic", "ICIR": "icir", "Scored": "coverage"}
_PORTFOLIO = {
    "Top": "long",
    "Long-short": "long_short",
    "Excess": "excess",
    "Sharpe": "sharpe",
    "Drawdown": "max_drawdown",
    "Turnover": "turnover",
}
_FORMATS = {"icir": ".2f", "sharpe": ".2f", "correlation": "+.2f", "weight": "+.3f", "coverage": ".1%"}
_METHOD = (
    "Deciles are formed each month, and their returns are annual and before costs. Excess is the top one's over equal "
    "weights; Sharpe and drawdown are those of the excess. Turnover is the share of the top decile replaced each month."
)
_MEMBERS_SHOWN, _MAX_CHARTS = 10, 20
_PLOT_HEIGHT = 11


def render_scoring(scoring: FactorScoring, written: Sequence[Path]) -> RenderableType:
    """Return an overview of all the scored formulas, followed by plots and details of the first one."""
    parts: list[RenderableType] = [plain(scoring.title, "bold")]
    for headings, rows in _overview(scoring):
        parts += [Text(), table(headings[:1], headings[1:], rows)]
    first = scoring.figures[0]
    months = scoring.subjects[0].by_month()
    parts += [Text(), plain(f"{first['formula']}, in detail", "bold")]
    parts += _plot(months, {"rank_ic": "rank IC"}) + _plot(months, {"long_short": "long-short", "excess": "excess"})
    for headings, rows in (*_details(first), *_members(scoring.members[:_MEMBERS_SHOWN])):
        parts += [Text(), table(headings[:1], headings[1:], rows)]
    others = ["--report and --json give the details of every formula."] if len(scoring.subjects) > 1 else []
    remarks = [_METHOD, *scoring.remarks(), *others, *(f"Wrote {path}." for path in written)]
    return Group(*parts, Text(), *map(plain, remarks))


def write_scoring_page(study: FactorScoring, path: Path) -> None:
    from paperdesk.reporting.factor_charts import factor_chart
    from paperdesk.reporting.html import drawn, grid, heading, paragraphs, write_page

    def grids(tables: Iterator[Grid]) -> str:
        return "".join("<br>" + grid(pd.DataFrame(rows, columns=headings)) for headings, rows in tables)

    cut = [f"Only the first {_MAX_CHARTS} have charts."] * (len(study.subjects) > _MAX_CHARTS)
    parts = [grids(_overview(study)), paragraphs([_METHOD, *study.remarks(), *cut])]
    for subject, figures in zip(study.subjects[:_MAX_CHARTS], study.figures, strict=False):
        parts += [heading(subject.name), drawn(factor_chart(subject, figures)), grids(_details(figures))]
    parts += [heading("The pool's formulas"), grids(_members(study.members))] if study.members else []
    write_page(path, study.title, *parts)


def _overview(study: FactorScoring) -> Iterator[Grid]:
    named = {figures["formula"]: figures for figures in study.figures}
    yield _grid("Formula", named, _HEADLINE)
    yield _grid("Formula", named, _PORTFOLIO)


def _details(figures: Mapping[str, Any]) -> Iterator[Grid]:
    def strips(heading: str, name: str, values: Mapping[Any, float], pattern: str) -> Iterator[Grid]:
        for first in range(0, len(values), 10):
            keys = list(values)[first : first + 10]
            yield [heading, *map(str, keys)], [[name, *(_shown(values[key], pattern) for key in keys)]]

    yield from strips("Decile", "Return", dict(enumerate(figures["deciles"], start=1)), ".1%")
    yield from strips("Year", "Rank IC", figures["by_year"], ".1%")
    yield from strips("Bars later", "Rank IC", figures["decay"], ".1%")
    yield _grid(
        "Style", figures["styles"], {"Correlation": "correlation", "Its rank IC": "rank_ic", "Its ICIR": "icir"}
    )


def _members(members: Sequence[Mapping[str, Any]]) -> Iterator[Grid]:
    if members:
        named = {member["formula"]: member for member in members}
        yield _grid("Heaviest formulas", named, {"Weight": "weight", "Rank IC": "rank_ic", "ICIR": "icir"})


def _grid(heading: str, named: Mapping[str, Mapping[str, Any]], columns: Mapping[str, str]) -> Grid:
    rows = [
        [name, *(_shown(figures[key], _FORMATS.get(key, ".2%")) for key in columns.values())]
        for name, figures in named.items()
    ]
    return [heading, *columns], rows


def _shown(figure: float, pattern: str) -> str:
    return format(figure, pattern if abs(figure) < 1e4 else ".1e") if math.isfinite(figure) else "-"


def _plot(months: pd.DataFrame, names: Mapping[str, str]) -> list[RenderableType]:
    known = months[list(names)].dropna()
    if len(known) < 2:
        return []
    rows = list(range(len(known)))
    curves = [
        Curve(name, rows, (100 * known[key]).tolist(), is_main=key == known.columns[0]) for key, name in names.items()
    ]
    chart, legend = plot(curves, len(known), lambda row: str(known.index[row])[:7], _PLOT_HEIGHT)
    return [Text(), chart, Text("  By month, in %") + legend]
