"""The results of `factor`, for the terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from rich.console import Group, RenderableType
from rich.text import Text

from ...plugins.factors.scoring import FactorScoring
from ...plugins.factors.scoring_report import METHOD, detail_tables, member_tables, overview_tables
from ..output import console, plain, table

_MEMBERS_SHOWN = 10
_PLOT_HEIGHT, _WIDEST_PLOT = 11, 110


def render_scoring(study: FactorScoring, written: Sequence[Path]) -> RenderableType:
    """Details are given for the first subject only."""
    parts: list[RenderableType] = [plain(study.title, "bold")]
    first, months = study.figures[0], study.subjects[0].by_month()
    for headings, rows in overview_tables(study):
        parts += [Text(), table(headings[:1], headings[1:], rows)]
    parts += [Text(), plain(f"{first['formula']}, in detail", "bold")]
    parts += _plot(months, {"rank_ic": "rank IC"}) + _plot(months, {"long_short": "long-short", "excess": "excess"})
    for headings, rows in (*detail_tables(first), *member_tables(study.members[:_MEMBERS_SHOWN])):
        parts += [Text(), table(headings[:1], headings[1:], rows)]
    others = ["--report and --json give the details of every formula."] * (len(study.subjects) > 1)
    remarks = [METHOD, *study.remarks(), *others, *(f"Wrote {path}." for path in written)]
    return Group(*parts, Text(), *map(plain, remarks))


def _plot(months: pd.DataFrame, names: Mapping[str, str]) -> list[RenderableType]:
    import plotext

    known = months[list(names)].dropna()
    if len(known) < 2:
        return []
    plotext.terminal.limit(False, False)
    figure = plotext.figure.clear().theme("colorless").plot_size(min(console().width, _WIDEST_PLOT), _PLOT_HEIGHT)
    legend = Text("  By month, in %")
    for (key, name), symbol, colour in zip(names.items(), ("braille", "·"), ("cyan", "white"), strict=False):
        marker = plotext.marker(symbol, plotext.pixel(colour))
        figure.draw(figure.signal(list(range(len(known))), (100 * known[key]).tolist(), marker=marker).lines())
        legend += plain(f"  {'⠒⠒' if symbol == 'braille' else '··'} {name}", colour)
    ticks = np.unique(np.linspace(0, len(known) - 1, 4, dtype=int)).tolist()
    figure.ruler("x").ticks(ticks, [str(known.index[tick])[:7] for tick in ticks])
    return [Text(), Text.from_ansi(figure.build().string().rstrip(), no_wrap=True), legend]
