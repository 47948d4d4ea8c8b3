"""The charts that the reports share: equity curves, heat maps, monthly returns, and a factor's ICs and returns."""

from collections.abc import Iterable, Mapping
from html import escape
from itertools import chain, cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from ..metrics.returns import drawdowns
from .downsampling import downsample_minmax

if TYPE_CHECKING:
    from ..factor_sheet.metrics import FactorMetrics

OWN_COLOUR, BENCHMARK_COLOUR, LOSS_COLOUR = "#0b69a3", "#9aa5b1", "#cb6e17"
MAX_POINTS = 4_000
LEGEND = {"orientation": "h", "y": 1.02, "yanchor": "bottom"}
_FURTHER_COLOURS = (LOSS_COLOUR, "#3f9142", "#8662c7", "#b44d8c", "#2cb1bc", "#8d6e4b")
LINE_COLOURS = (OWN_COLOUR, *_FURTHER_COLOURS)

_BAND_POINTS = 50
_IC_SMOOTHING = 6  # months


def titled(chart: go.Figure, title: str) -> go.Figure:
    """Return the chart with a title and the reports' look, to stand on its own."""
    heading = {"text": escape(title), "font_size": 15, "x": 0, "xref": "paper", "y": 1, "yanchor": "top", "pad_t": 14}
    return chart.update_layout(title=heading, template="plotly_white", margin={"t": 100, "b": 40, "r": 30})


def line(values: pd.Series, name: str, colour: str, max_points: int = MAX_POINTS) -> go.Scatter:
    """Return a line trace of about `max_points` points at most, which keeps the curve's peaks and troughs."""
    known = values.dropna()
    points = known.iloc[downsample_minmax(known.to_numpy(), max_points)]
    return go.Scatter(x=points.index, y=points, name=escape(name), mode="lines", line={"color": colour, "width": 1.5})


def equity_chart(
    curves: Mapping[str, pd.Series], unit: str, max_points: int = MAX_POINTS, has_benchmark: bool = True
) -> go.Figure:
    """Plot equity curves above their drawdowns. The first is on top, and with `has_benchmark` the second is grey."""
    chart = make_subplots(2, 1, shared_xaxes=True, row_heights=[0.72, 0.28], vertical_spacing=0.05)
    leading = (OWN_COLOUR, BENCHMARK_COLOUR) if has_benchmark else (OWN_COLOUR,)
    colours = dict(zip(curves, chain(leading, cycle(_FURTHER_COLOURS)), strict=False))
    for rank, name in reversed(list(enumerate(curves))):  # the agent's curve is drawn last, on top
        equity, colour = curves[name], colours[name]
        underwater = pd.Series(0 - drawdowns(equity.to_numpy(float)), equity.index)
        for row, values in enumerate((equity, underwater), start=1):
            trace = line(values, name, colour, max_points)
            chart.add_trace(trace.update(legendgroup=name, legendrank=rank, showlegend=row == 1), row, 1)
    chart.update_yaxes(title=f"Equity ({escape(unit)})", row=1)
    chart.update_yaxes(title="Drawdown", tickformat=".1~%", hoverformat=".2%", row=2)
    return chart.update_layout(height=520, legend=LEGEND, hovermode="x")


def price_chart(closes: pd.DataFrame) -> go.Figure:
    """Plot each column of closes over its first one, on a logarithmic scale."""
    growth = closes / closes.bfill().iloc[0]
    lines = zip(growth.items(), cycle(LINE_COLOURS), strict=False)
    chart = go.Figure([line(values, str(symbol), colour) for (symbol, values), colour in lines])
    chart.update_yaxes(title="Adjusted close, from 1", type="log", minorloglabels="complete")
    return chart.update_layout(height=420, legend=LEGEND, showlegend=True, hovermode="x")


def range_chart(curves: pd.DataFrame, max_points: int = MAX_POINTS) -> go.Figure:
    """Plot an account's summed edge inside its expected range, from the table of `Tracking.expected_range`."""
    smooth = curves.iloc[np.unique(np.linspace(0, len(curves) - 1, _BAND_POINTS, dtype=int))]
    band = {"x": smooth.index, "mode": "lines", "line_width": 0, "name": "expected range", "legendgroup": "range"}
    chart = go.Figure(go.Scatter(y=smooth["high"], showlegend=False, **band))
    chart.add_trace(go.Scatter(y=smooth["low"], fill="tonexty", fillcolor="rgba(154,165,177,0.25)", **band))
    chart.add_trace(_plain_line(smooth["promised"], "promised", BENCHMARK_COLOUR).update(line_dash="dash"))
    chart.add_trace(line(pd.Series(curves["actual"]), "actual", OWN_COLOUR, max_points))
    chart.update_yaxes(title="Edge, summed", tickformat=".1~%", hoverformat=".2%")
    return chart.update_layout(height=340, legend=LEGEND, hovermode="x")


def shade(chart: go.Figure, spans: Iterable[tuple[Any, Any]], name: str, colour: str = "#f0b429") -> go.Figure:
    """Tint each (start, end) span of time through all the chart's rows, under one legend entry. Return the chart."""
    style = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "fillcolor": colour, "opacity": 0.2, "line_width": 0}
    shapes = [
        go.layout.Shape(x0=start, x1=end, name=escape(name), legendgroup=name, showlegend=not index, **style)
        for index, (start, end) in enumerate(spans)
    ]
    return chart.update_layout(shapes=[*chart.layout["shapes"], *shapes])


def heat_map(table: pd.DataFrame, pattern: str, **style: Any) -> go.Figure:
    """Plot a table as coloured cells, each with its value in the format `pattern`. `style` goes to `go.Heatmap`."""
    values = table.to_numpy(float)
    texts = [["" if np.isnan(value) else format(value, pattern) for value in row] for row in values]
    cells = {"x": table.columns, "y": table.index, "z": values, "text": texts}
    chart = go.Figure(go.Heatmap(**(cells | style), texttemplate="%{text}", showscale=False))
    return chart.update_xaxes(type="category").update_yaxes(type="category")


def monthly_table(returns: pd.Series) -> str:
    """Return an HTML table of monthly returns, with a row for each year and each cell tinted by its return."""
    names = "".join(f"<th>{month:%b}</th>" for month in pd.date_range("2001-01", periods=12, freq="MS"))
    scale = max(float(returns.abs().quantile(0.95)), 1e-4)
    rows = [f"<tr><th></th>{names}<th>Year</th></tr>"]
    for year, in_year in returns.groupby(pd.Series(returns.index).dt.year.to_numpy()):
        by_month = dict(zip(pd.Series(in_year.index).dt.month, in_year, strict=True))
        cells = "".join(_tinted(by_month[month], scale) if month in by_month else "<td></td>" for month in range(1, 13))
        rows.append(f"<tr><th>{year}</th>{cells}<th>{(in_year + 1).to_numpy().prod() - 1:+.1%}</th></tr>")
    return f'<table class="dense">{"".join(rows)}</table>'


def _tinted(value: float, scale: float) -> str:
    hue = "11 105 163" if value >= 0 else "203 110 23"
    return f'<td style="background: rgb({hue} / {0.4 * min(abs(value) / scale, 1):.2f})">{value:+.1%}</td>'


def factor_chart(metrics: "FactorMetrics", figures: Mapping[str, Any]) -> go.Figure:
    """Plot a factor's rank IC, returns and drawdown, beside the decay, deciles and styles in `figures`."""
    curves = metrics.curves()
    titles = (
        f"Rank IC by {curves.index.name}",
        "Rank IC with returns so many bars later",
        "Long-short and excess return",
        "Annual return by decile",
        "Drawdown of the excess return",
        "Correlation with styles",
    )
    chart = make_subplots(3, 2, subplot_titles=titles, column_widths=[0.6, 0.4], vertical_spacing=0.11)
    for trace in _ic_traces(curves["rank_ic"], str(curves.index.name)):
        chart.add_trace(trace.update(showlegend=False), 1, 1)
    chart.add_trace(_plain_line(curves["long_short"], "top less bottom decile", LOSS_COLOUR), 2, 1)
    chart.add_trace(_plain_line(curves["excess"], "top decile less equal weights", OWN_COLOUR), 2, 1)
    chart.add_trace(_plain_line(curves["net_excess"], "the same after costs", _FURTHER_COLOURS[1]), 2, 1)
    chart.add_trace(_plain_line(curves["drawdown"], "drawdown", OWN_COLOUR).update(showlegend=False), 3, 1)
    bars = (
        {str(bars): ic for bars, ic in figures["decay"].items()},
        {str(decile): earned for decile, earned in enumerate(figures["deciles"], start=1)},
        {name: style["correlation"] for name, style in figures["styles"].items()},
    )
    for row, heights in enumerate(bars, start=1):
        chart.add_trace(go.Bar(x=[*heights], y=[*heights.values()], marker_color=OWN_COLOUR, showlegend=False), row, 2)
    chart.update_yaxes(tickformat=".1~%", hoverformat=".2%").update_xaxes(type="category", col=2)
    return chart.update_layout(height=760, legend={"x": 0, "y": 0.6, "bgcolor": "rgba(0,0,0,0)"})


def forward_chart(ics: Mapping[str, float], mined: Mapping[str, float]) -> go.Figure:
    """Plot a replay's rank `ics` by month, with a level line for each IC in `mined`, whose keys are like "train"."""
    chart = go.Figure(_ic_traces(pd.Series(ics)))
    for span, ic in mined.items():
        chart.add_trace(_plain_line(pd.Series(ic, [min(ics), max(ics)]), span, LOSS_COLOUR))
        chart.update_traces(line_dash="dot" if span == "train" else "dash", selector=-1)
    chart.update_yaxes(title="Rank IC", tickformat=".0%")
    return chart.update_layout(height=340, legend={"orientation": "h", "y": 1.12})


def _ic_traces(ics: Any, unit: str = "month") -> list[Any]:
    smooth = _plain_line(ics.rolling(_IC_SMOOTHING).mean(), f"mean of {_IC_SMOOTHING} {unit}s", OWN_COLOUR)
    return [go.Bar(x=ics.index, y=ics, name=f"each {unit}", marker_color=BENCHMARK_COLOUR), smooth]


def _plain_line(values: Any, name: str, colour: str) -> go.Scatter:
    return go.Scatter(x=values.index, y=values, name=name, mode="lines", line_color=colour)
