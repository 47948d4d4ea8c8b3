"""The page of `paperdesk factor --report`."""

from collections.abc import Iterable
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from ..factor_sheet.sheet import FactorSheet
from . import factor_tables as tables
from .charts import LOSS_COLOUR, OWN_COLOUR, factor_chart, heat_map
from .html import chart_html, heading, paragraphs, text_table_html, write_page

_MAX_DETAILED = 20
_MAX_IN_MAPS = 300
_MAX_WRITTEN_COLUMNS = 16  # of a heat map whose cells show their values
_NAME_CHARACTERS = 32
_MAX_SQUARE_HEIGHT = 850  # pixels
_RANKING = ("rank_ic", "icir", "tradable_ic", "added_ic", "coverage", "excess", "net_excess", "turnover")
_BREAKDOWNS = {
    "tradable_by_year": "Tradable IC by year",
    "decay": "Rank IC with returns that begin this many bars later",
    "by_size": "Tradable IC by size",
    "by_industry": "Tradable IC by industry, from the largest",
}
_STYLE = """<style>
td, h2 { overflow-wrap: anywhere } td + td { white-space: nowrap } pre { white-space: pre-wrap; font-size: .85rem }
.ranking table { width: 100%; font-size: .8rem } .ranking th, .ranking td { padding: .2rem .4rem }
.ranking td:first-child { white-space: nowrap } .ranking th { position: sticky; top: 0; background: white }
.ranking :is(th, td):nth-child(2) { text-align: left; width: 100%; max-width: 0 }
.ranking td { overflow: hidden; text-overflow: ellipsis }
.ranking td:nth-child(2):hover { white-space: normal }
.ranking, .long { max-height: 38rem; overflow-y: auto; border-bottom: 2px solid #9aa5b1 }
</style>"""


def write_factor_page(sheet: FactorSheet, path: Path) -> None:
    scored, strongest, marks = sheet.scored, tables.by_strength(sheet), tables.numbers(sheet)
    remarks = [*tables.method(sheet), *tables.remarks(sheet)]
    parts = [_STYLE, paragraphs(remarks)]
    if len(scored) > 1:
        parts.append(f'<div class="ranking">{text_table_html(*tables.ranking_table(sheet, _RANKING))}</div>')
    if sheet.errors:
        parts += [heading("Not scored"), *(f"<pre>{escape(error)}</pre>" for error in sheet.errors.values())]
    parts += _heat_maps(sheet, strongest[:_MAX_IN_MAPS])
    if len(scored) > _MAX_DETAILED:
        parts.append(paragraphs([f"The {_MAX_DETAILED} strongest follow in detail."]))
    for place in strongest[:_MAX_DETAILED]:
        result = scored[place]
        name, mark = result["name"], marks[result["name"]]
        parts += [heading(f"{mark}. {name}"), paragraphs([result["formula"]] if name != result["formula"] else [])]
        parts.append(_html(tables.overview_tables([result | {"name": mark}])))
        parts += [chart_html(factor_chart(sheet.scores.factors[place], result)), _html(tables.detail_tables(result))]
    if sheet.model.members:
        parts += [heading("The pool's formulas"), _html(tables.member_tables(sheet.model.members))]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_page(path, tables.title(sheet), *parts)


def _heat_maps(sheet: FactorSheet, places: list[int]) -> list[str]:
    """Return the sections that compare the factors at these places: their correlations, and each breakdown."""
    if not places:
        return []
    marks = tables.numbers(sheet)
    labels = {name: escape(f"{mark} {_shortened(name)}") for name, mark in marks.items()}
    parts = []
    if len(places) > 1:
        correlations = _clustered(sheet.correlations.iloc[places, places])
        chart = _heat_map(correlations.rename(index=labels, columns=marks), "+.2f", limit=1)
        chart.update_layout(height=min(_height(correlations), _MAX_SQUARE_HEIGHT))
        parts += [heading("Rank correlation, with alike formulas side by side"), chart_html(chart)]
    for key, name in _BREAKDOWNS.items():
        table = sheet.breakdown(key).iloc[places].dropna(axis=1, how="all")
        if table.size and (len(places) > 1 or key == "by_industry"):
            table = table.rename(index=labels, columns=lambda column: escape(str(column)))
            limit = max(float(np.nanquantile(table.abs(), 0.98)), 0.01)
            chart = _heat_map(table.T if len(table) < _MAX_WRITTEN_COLUMNS < table.shape[1] else table, ".1%", limit)
            parts += [heading(name), f'<div class="long">{chart_html(chart)}</div>']
    return parts


def _heat_map(table: pd.DataFrame, pattern: str, limit: float) -> go.Figure:
    style = {"colorscale": [LOSS_COLOUR, "white", OWN_COLOUR], "zmin": -limit, "zmax": limit}
    chart = heat_map(table, pattern, hovertemplate=f"%{{y}}<br>%{{x}}<br>%{{z:{pattern}}}<extra></extra>", **style)
    if table.shape[1] > _MAX_WRITTEN_COLUMNS:
        chart.update_traces(text=None, texttemplate=None, showscale=True, colorbar_tickformat=pattern)
    return chart.update_layout(height=_height(table)).update_xaxes(side="top").update_yaxes(autorange="reversed")


def _height(table: pd.DataFrame) -> int:
    """Return the pixels that a heat map needs for each row to have its label, and for upright labels of columns."""
    return 18 * len(table) + (200 if table.shape[1] > _MAX_WRITTEN_COLUMNS else 80)


def _clustered(correlations: pd.DataFrame) -> pd.DataFrame:
    distances = 1 - correlations.abs().fillna(0).to_numpy()
    order = leaves_list(linkage(squareform(distances, checks=False), "average"))
    return correlations.iloc[order, order]


def _shortened(name: str) -> str:
    return name if len(name) <= _NAME_CHARACTERS else name[: _NAME_CHARACTERS - 1] + "…"


def _html(text_tables: Iterable[tables.TextTable]) -> str:
    return "".join("<br>" + text_table_html(*table) for table in text_tables)
