"""The screen of `factor`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from rich.console import Group, RenderableType
from rich.text import Text

from ...plugins.factors.scoring import METHOD, FactorScoring, detail_tables, member_tables, overview_tables
from ..output import Curve, plain, plot, table

_MEMBERS_SHOWN = 10
_PLOT_HEIGHT = 11


def render_scoring(scoring: FactorScoring, written: Sequence[Path]) -> RenderableType:
    """Return an overview of all the scored formulas, followed by plots and details of the first one."""
    parts: list[RenderableType] = [plain(scoring.title, "bold")]
    for headings, rows in overview_tables(scoring):
        parts += [Text(), table(headings[:1], headings[1:], rows)]
    first = scoring.figures[0]
    months = scoring.factors[0].by_month()
    parts += [Text(), plain(f"{first['formula']}, in detail", "bold")]
    parts += _plot(months, {"rank_ic": "rank IC"}) + _plot(months, {"long_short": "long-short", "excess": "excess"})
    for headings, rows in (*detail_tables(first), *member_tables(scoring.members[:_MEMBERS_SHOWN])):
        parts += [Text(), table(headings[:1], headings[1:], rows)]
    others = ["--report and --json give the details of every formula."] if len(scoring.factors) > 1 else []
    remarks = [METHOD, *scoring.remarks(), *others, *(f"Wrote {path}." for path in written)]
    return Group(*parts, Text(), *map(plain, remarks))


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
