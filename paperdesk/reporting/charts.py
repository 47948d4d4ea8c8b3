"""Charts of plain pandas objects, which the reports share. A series is indexed by time."""

from collections.abc import Iterable, Mapping
from html import escape
from itertools import chain, cycle
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from .html import BENCHMARK_COLOUR, MAX_POINTS, OWN_COLOUR

LEGEND = {"orientation": "h", "y": 1.02, "yanchor": "bottom"}
_FURTHER_COLOURS = ("#cb6e17", "#3f9142", "#8662c7", "#b44d8c", "#2cb1bc", "#8d6e4b")


def line(values: pd.Series, name: str, colour: str, most: int = MAX_POINTS) -> go.Scatter:
    """A curve of any length, thinned so that its peaks and troughs stay."""
    known = values.dropna()
    points = known.iloc[downsample_minmax(known.to_numpy(), most)]
    return go.Scatter(x=points.index, y=points, name=escape(name), mode="lines", line={"color": colour, "width": 1.5})


def equity_chart(curves: Mapping[str, pd.Series], unit: str, most: int = MAX_POINTS) -> go.Figure:
    """Equity above drawdown. The first curve is the subject, and the others are its benchmarks."""
    chart = make_subplots(2, 1, shared_xaxes=True, row_heights=[0.72, 0.28], vertical_spacing=0.05)
    coloured = zip(curves.items(), chain((OWN_COLOUR, BENCHMARK_COLOUR), cycle(_FURTHER_COLOURS)), strict=False)
    for rank, ((name, equity), colour) in reversed(list(enumerate(coloured))):  # the subject is drawn on top
        for row, values in enumerate((equity, equity / equity.cummax() - 1), start=1):
            trace = line(values, name, colour, most).update(legendgroup=name, legendrank=rank, showlegend=row == 1)
            chart.add_trace(trace, row, 1)
    chart.update_yaxes(title=f"Equity ({escape(unit)})", row=1)
    chart.update_yaxes(title="Drawdown", tickformat=".1~%", hoverformat=".2%", row=2)
    return chart.update_layout(height=520, legend=LEGEND, hovermode="x")


def shade(chart: go.Figure, spans: Iterable[tuple[Any, Any]], name: str, colour: str = "#f0b429") -> go.Figure:
    """Tint spans of time through all the chart's rows, under one entry of the legend."""
    look = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "fillcolor": colour, "opacity": 0.2, "line_width": 0}
    shapes = [
        go.layout.Shape(x0=start, x1=end, name=escape(name), legendgroup=name, showlegend=not index, **look)
        for index, (start, end) in enumerate(spans)
    ]
    return chart.update_layout(shapes=[*chart.layout["shapes"], *shapes])


def monthly_returns(equity: pd.Series, initial: float | None = None) -> pd.Series:
    """By calendar month. The first is measured from `initial`, or else from the first value."""
    closes = pd.Series(equity.groupby(equity.index.to_numpy("datetime64[M]")).last())
    return closes / closes.shift(fill_value=equity.iloc[0] if initial is None else initial) - 1


def monthly_table(returns: pd.Series) -> str:
    """HTML, with a row for each year, from what `monthly_returns` gives."""
    months = pd.Series(returns.index)
    names = "".join(f"<th>{month:%b}</th>" for month in pd.date_range("2001-01", periods=12, freq="MS"))
    scale = max(float(returns.abs().quantile(0.95)), 1e-4)
    rows = [f"<tr><th></th>{names}<th>Year</th></tr>"]
    for year in months.dt.year.unique():
        own = returns.loc[(months.dt.year == year).to_numpy()]
        by_month = dict(zip(pd.Series(own.index).dt.month, own, strict=True))
        cells = "".join(_tinted(by_month[month], scale) if month in by_month else "<td></td>" for month in range(1, 13))
        rows.append(f"<tr><th>{year}</th>{cells}<th>{(own + 1).to_numpy().prod() - 1:+.1%}</th></tr>")
    return f'<table class="dense">{"".join(rows)}</table>'


def _tinted(value: float, scale: float) -> str:
    hue = "11 105 163" if value >= 0 else "203 110 23"
    return f'<td style="background: rgb({hue} / {0.4 * min(abs(value) / scale, 1):.2f})">{value:+.1%}</td>'


def downsample_minmax(values: np.ndarray, most: int) -> np.ndarray:
    """About `most` indices to plot a long curve by. They keep its ends, and each stretch's peak and trough."""
    if len(values) <= most:
        return np.arange(len(values))
    size = -(-2 * len(values) // most)
    stretches = np.pad(values, (0, -len(values) % size), "edge").reshape(-1, size)
    starts = np.arange(len(stretches)) * size
    return np.unique([0, *(starts + stretches.argmin(1)), *(starts + stretches.argmax(1)), len(values) - 1])
