"""Charts of a factor's information coefficients and returns, for the HTML reports."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from .html import BENCHMARK_COLOUR, LOSS_COLOUR, OWN_COLOUR

if TYPE_CHECKING:
    from ..formulas.metrics import FactorMetrics

_IC_SMOOTHING = 6  # months


def factor_chart(metrics: "FactorMetrics", figures: Mapping[str, Any]) -> go.Figure:
    """Plot a factor's rank IC, returns and drawdown by month, beside its decay, deciles and style correlations."""
    titles = (
        "Rank IC by month",
        "Rank IC with returns that begin later",
        "Long-short and excess return",
        "Annual return by decile",
        "Drawdown of the excess return",
        "Correlation with styles",
    )
    chart = make_subplots(3, 2, subplot_titles=titles, column_widths=[0.6, 0.4], vertical_spacing=0.11)
    months = metrics.by_month()
    for trace in _ic_traces(months["rank_ic"]):
        chart.add_trace(trace.update(showlegend=False), 1, 1)
    chart.add_trace(_plain_line(months["long_short"], "top less bottom decile", LOSS_COLOUR), 2, 1)
    chart.add_trace(_plain_line(months["excess"], "top decile less equal weights", OWN_COLOUR), 2, 1)
    chart.add_trace(_plain_line(months["drawdown"], "drawdown", OWN_COLOUR).update(showlegend=False), 3, 1)
    bars = (
        {f"{bars} bars": ic for bars, ic in figures["decay"].items()},
        {str(decile): earned for decile, earned in enumerate(figures["deciles"], start=1)},
        {name: style["correlation"] for name, style in figures["styles"].items()},
    )
    for row, heights in enumerate(bars, start=1):
        chart.add_trace(go.Bar(x=[*heights], y=[*heights.values()], marker_color=OWN_COLOUR, showlegend=False), row, 2)
    chart.update_yaxes(tickformat=".1~%", hoverformat=".2%").update_xaxes(type="category", col=2)
    return chart.update_layout(height=760, legend={"x": 0, "y": 0.6, "bgcolor": "rgba(0,0,0,0)"})


def forward_chart(ics: Mapping[str, float], mined: Mapping[str, float]) -> go.Figure:
    """Plot a mined pool's monthly rank ICs in a replay, with a level line for its IC in each span of `mined`."""
    chart = go.Figure(_ic_traces(pd.Series(ics)))
    for span, ic in mined.items():
        chart.add_trace(_plain_line(pd.Series(ic, [min(ics), max(ics)]), span, LOSS_COLOUR))
        chart.update_traces(line_dash="dot" if span == "train" else "dash", selector=-1)
    chart.update_yaxes(title="Rank IC", tickformat=".0%")
    return chart.update_layout(height=340, legend={"orientation": "h", "y": 1.12})


def _ic_traces(monthly: Any) -> list[Any]:
    smooth = _plain_line(monthly.rolling(_IC_SMOOTHING).mean(), f"mean of {_IC_SMOOTHING} months", OWN_COLOUR)
    return [go.Bar(x=monthly.index, y=monthly, name="each month", marker_color=BENCHMARK_COLOUR), smooth]


def _plain_line(values: Any, name: str, colour: str) -> go.Scatter:
    return go.Scatter(x=values.index, y=values, name=name, mode="lines", line_color=colour)
