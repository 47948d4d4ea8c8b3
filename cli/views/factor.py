"""The screen of `factor`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd
from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.text import Text

from paperdesk.factor_sheet.sheet import FactorSheet
from paperdesk.reporting import factor_tables as tables

from ..output import Curve, console, plain, plot, pluralised, table

_MAX_COMPARED = 5  # factors that get every table; more get one line each
_MEMBERS_SHOWN = 10
_PLOT_HEIGHT = 11
_WIDE = 110  # columns
_NARROW_RANKING = ("rank_ic", "tradable_ic", "added_ic", "net_excess")
_WIDE_RANKING = ("rank_ic", "icir", "tradable_ic", "added_ic", "coverage", "turnover", "net_excess")
_MIN_NAME_WIDTH = 8


def render_sheet(sheet: FactorSheet, written: Sequence[Path]) -> RenderableType:
    """Return an overview of the scored formulas, the details of one if they are few, and the errors of the rest."""
    scored = sheet.scored
    parts: list[RenderableType] = [plain(tables.title(sheet), "bold")]
    if len(scored) > _MAX_COMPARED:
        parts += [Text(), _ranking(sheet), *_tables(tables.member_tables(sheet.model.members[:_MEMBERS_SHOWN]))]
    else:
        parts += _tables(tables.overview_tables(scored))
        parts += _tables([tables.correlation_table(sheet)] if len(scored) > 1 else []) + _details(sheet)
    others = ["--report and --json give the details of every formula."] if len(scored) > 1 else []
    remarks = [*tables.method(sheet), *tables.remarks(sheet), *others, *(f"Wrote {path}." for path in written)]
    return Group(*parts, Text(), *map(plain, remarks), *render_errors(sheet))


def render_errors(sheet: FactorSheet) -> list[RenderableType]:
    if not sheet.errors:
        return []
    summary = f"Not scored: {len(sheet.errors):,} of {pluralised(len(sheet.results), 'formula')}"
    lines = [line for error in sheet.errors.values() for line in error.split("\n")]
    return [Text(), plain(summary, "bold"), *map(plain, lines)]


def _ranking(sheet: FactorSheet) -> RenderableType:
    """Return a table with one line for each factor, whose name is cut short to fit."""
    width = console().width
    headings, rows = tables.ranking_table(sheet, _WIDE_RANKING if width >= _WIDE else _NARROW_RANKING)
    widths = [max(map(cell_len, column)) + 2 for column in zip(headings, *rows, strict=True)]
    name_width = max(width - sum(widths) + widths[1], _MIN_NAME_WIDTH)
    names = [plain(" ".join(row[1].split())) for row in rows]
    for name in names:
        name.truncate(name_width, overflow="ellipsis")
    return table(headings[:2], headings[2:], ([row[0], name, *row[2:]] for row, name in zip(rows, names, strict=True)))


def _details(sheet: FactorSheet) -> list[RenderableType]:
    """Return the plots and breakdowns of the first factor."""
    first, curves = sheet.scored[0], sheet.scores.factors[0].curves()
    parts = [Text(), plain(f"{first['name']}, in detail", "bold"), *_plot(curves, {"rank_ic": "rank IC"})]
    parts += _plot(curves, {"net_excess": "net excess", "excess": "excess before costs"})
    parts += _tables(tables.detail_tables(first))
    return parts + _tables(tables.member_tables(sheet.model.members[:_MEMBERS_SHOWN]))


def _tables(text_tables: Iterable[tables.TextTable]) -> list[RenderableType]:
    return [part for headings, rows in text_tables for part in (Text(), table(headings[:1], headings[1:], rows))]


def _plot(curves: pd.DataFrame, names: Mapping[str, str]) -> list[RenderableType]:
    known = curves[list(names)].dropna(axis=1, how="all").dropna()
    if len(known) < 2 or known.empty:
        return []
    rows, unit = list(range(len(known))), curves.index.name
    lines = [Curve(names[key], rows, (100 * known[key]).tolist(), key == known.columns[0]) for key in known.columns]
    label_length = 7 if unit == "month" else 10
    chart, legend = plot(lines, len(known), lambda row: str(known.index[row])[:label_length], _PLOT_HEIGHT)
    return [Text(), chart, Text(f"  By {unit}, in %") + legend]
