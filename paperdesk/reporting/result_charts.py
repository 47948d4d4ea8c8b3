"""The main chart of each kind of result, which its page shows and its `plot()` returns."""

from collections.abc import Iterable, Mapping
from html import escape
from itertools import cycle, repeat
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from ..evaluation.folds import MARKET
from ..metrics.returns import drawdowns
from .charts import BENCHMARK_COLOUR, LEGEND, LINE_COLOURS, MAX_POINTS, OWN_COLOUR, equity_chart
from .downsampling import downsample_minmax

if TYPE_CHECKING:
    from ..evaluation.backtest import BacktestResult
    from ..evaluation.per_symbol import PerSymbolResult
    from ..evaluation.results import Evaluation

_CURVE_POINTS = 200
_CURVE_TITLES = {"return": "Return in the episode", "reward": "Reward", "max_q": "Mean maximum Q", "loss": "Loss"}


def backtest_chart(backtest: "BacktestResult") -> go.Figure:
    curves = {backtest.agent: backtest.equity, backtest.benchmark.name: backtest.benchmark.equity}
    return equity_chart(curves, backtest.result.currency)


def spread_chart(result: "PerSymbolResult") -> go.Figure:
    """Plot the return and the drawdown over the symbols, each as a mean within a band of one deviation."""
    chart = make_subplots(2, 1, shared_xaxes=True, row_heights=[0.65, 0.35], vertical_spacing=0.05)
    groups = ("buy and hold", result.held, BENCHMARK_COLOUR), (result.agent, result.own, OWN_COLOUR)
    for name, accounts, colour in groups:
        bars = downsample_minmax(accounts.returns.mean(axis=1), MAX_POINTS)
        times = result.panel.clock["time"][bars].astype("datetime64[s]")
        band = {"fill": "toself", "fillcolor": colour, "opacity": 0.15, "mode": "none", "hoverinfo": "skip"}
        line = {"name": escape(name), "mode": "lines", "line_color": colour}
        for row, values in enumerate((accounts.returns, -drawdowns(1 + accounts.returns)), start=1):
            mean, deviation = values[bars].mean(axis=1), values[bars].std(axis=1)
            outline = np.concatenate([mean + deviation, (mean - deviation)[::-1]])
            place = {"legendgroup": name, "row": row, "col": 1}
            chart.add_scatter(x=np.append(times, times[::-1]), y=outline, showlegend=False, **band, **place)
            chart.add_scatter(x=times, y=mean, showlegend=row == 1, **line, **place)
    chart.update_yaxes(title="Return: the mean ± the deviation", tickformat=".0%", row=1)
    chart.update_yaxes(title="Drawdown, likewise", tickformat=".0%", row=2)
    return chart.update_layout(height=600, legend=LEGEND, hovermode="x")


def evaluation_chart(evaluation: "Evaluation") -> go.Figure:
    """Plot the growth of the agent and of each replay beside it, with a dotted line where a fold begins."""
    growth = (evaluation.returns + 1).cumprod()
    names = dict.fromkeys([evaluation.spec.name, MARKET, *growth.columns])
    chart = equity_chart({name: pd.Series(growth[name]) for name in names}, "from 1")
    for first in evaluation.folds["first"].iloc[1:]:
        chart.add_vline(str(first), line={"width": 1, "dash": "dot", "color": BENCHMARK_COLOUR})
    return chart


def training_chart(curves: pd.DataFrame) -> go.Figure:
    """Plot each column of a training's curves against its `step`, with a line for each `seed`."""
    seeds = {f"seed {seed}": steps for seed, steps in curves.groupby("seed")}
    return _curves_chart(seeds, repeat(OWN_COLOUR)).update_layout(showlegend=False)


def trainings_chart(trainings: Mapping[str, pd.DataFrame]) -> go.Figure:
    """Plot the curves of several trainings, by name, with a line for the mean of each one's seeds."""
    means = {name: pd.DataFrame(curves.groupby("step", as_index=False).mean()) for name, curves in trainings.items()}
    return _curves_chart(means, cycle(LINE_COLOURS)).update_layout(legend=LEGEND)


def _curves_chart(lines: Mapping[str, pd.DataFrame], colours: Iterable[str]) -> go.Figure:
    """Plot each table's columns against its `step`, smoothed, with a row of the chart for each column."""
    known = pd.concat(lines.values()).dropna(axis="columns", how="all")
    names = list(known.columns.difference(["step", "seed"], sort=False))
    chart = make_subplots(len(names), 1, shared_xaxes=True, vertical_spacing=0.03)
    for (label, steps), colour in zip(lines.items(), colours, strict=False):
        means = pd.DataFrame(steps.groupby(np.arange(len(steps)) * _CURVE_POINTS // len(steps)).mean())
        style = {"name": escape(label), "legendgroup": label, "line": {"color": colour, "width": 1}}
        for row, name in enumerate(names, start=1):
            chart.add_scatter(x=means["step"], y=means[name], showlegend=row == 1, row=row, col=1, **style)
            tick_format = ".1%" if name == "return" else ""
            chart.update_yaxes(title=_CURVE_TITLES.get(name, name), tickformat=tick_format, row=row)
    return chart.update_xaxes(title="Step", row=len(names)).update_layout(height=220 * len(names))
