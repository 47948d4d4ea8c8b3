"""The files that `replay` and `train` write for people to read."""

from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from ..evaluation.backtest import BacktestResult
from ..evaluation.per_symbol import PerSymbolResult
from ..learning.model import Manifest
from ..learning.training import CURVES
from ..market.times import DAY
from ..metrics.account_history import AccountHistory
from .charts import LEGEND, downsample_minmax, equity_chart
from .html import (
    BENCHMARK_COLOUR,
    MAX_POINTS,
    OWN_COLOUR,
    drawn,
    grid,
    heading,
    paragraphs,
    write_page,
    write_symbols_csv,
)
from .sections import record_sections

_MAX_FILLS, _CURVE_POINTS = 200, 200
_CURVE_TITLES = {"return": "Return in the episode", "reward": "Reward", "max_q": "Mean maximum Q", "loss": "Loss"}


def write_report(trial: BacktestResult, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    result = trial.result
    equity, fills = (_labelled(table, result.panel.interval) for table in (result.equity.reset_index(), result.fills))
    equity.to_csv(folder / "equity.csv", index=False)
    write_symbols_csv(fills, folder / "fills.csv")
    write_page(
        folder / "report.html",
        trial.title,
        grid(pd.DataFrame(trial.figures(), columns=["", *trial.columns])),
        paragraphs(trial.remarks()),
        drawn(_equity_chart(trial)),
        *record_sections(AccountHistory.of(result)),
        *(heading(own.title) + paragraphs([own.text]) + drawn(own.chart()) for own in trial.findings if own.chart),
        heading(f"The last {_MAX_FILLS} of {len(fills):,} fills" if len(fills) > _MAX_FILLS else "Fills"),
        grid(fills.tail(_MAX_FILLS)) if len(fills) else paragraphs(["None."]),
    )


def write_each_report(each: PerSymbolResult, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    table = each.own.figures.assign(benchmark_return=each.held.figures["total_return"])
    write_symbols_csv(table.reset_index(), folder / "each.csv")
    figures = pd.DataFrame(each.figures(), columns=["", each.agent, "buy and hold"])
    write_page(
        folder / "report.html", each.title, grid(figures), paragraphs(each.remarks()), drawn(_spread_chart(each))
    )


def write_training_report(manifest: Manifest, folder: Path, warnings: list[str]) -> None:
    """From the curves in the model's folder, each averaged down to a few hundred points."""
    curves = pd.read_csv(folder / CURVES).dropna(axis="columns", how="all")
    names = list(curves.columns.difference(["step", "seed"], sort=False))
    chart = make_subplots(len(names), 1, shared_xaxes=True, vertical_spacing=0.03)
    for seed, own in curves.groupby("seed"):
        means = pd.DataFrame(own.groupby(np.arange(len(own)) * _CURVE_POINTS // len(own)).mean())
        for row, name in enumerate(names, start=1):
            line = {"color": OWN_COLOUR, "width": 1}
            chart.add_scatter(x=means["step"], y=means[name], name=f"seed {seed}", line=line, row=row, col=1)
            chart.update_yaxes(title=_CURVE_TITLES.get(name, name), tickformat=".1%" * (name == "return"), row=row)
    chart.update_xaxes(title="Step", row=len(names)).update_layout(height=220 * len(names), showlegend=False)
    remarks = [manifest.facts.get(key, "") for key in ("summary", "warning")] + warnings
    remarks.append("Each line is one seed. The curves are those of training, exploration included.")
    title = f"Training {manifest.agent}, {manifest.first} to {manifest.last}"
    write_page(folder / "training.html", title, paragraphs(remarks), drawn(chart))


def _labelled(table: pd.DataFrame, interval: int) -> pd.DataFrame:
    times = table["time"].to_numpy("datetime64[D]" if interval == DAY else "datetime64[s]")
    return table.assign(time=np.datetime_as_string(times, timezone="naive" if interval == DAY else "UTC"))


def _equity_chart(trial: BacktestResult) -> go.Figure:
    curves = {trial.agent: trial.result.equity, trial.benchmark_name: trial.benchmark.equity}
    return equity_chart(curves, trial.result.currency)


def _spread_chart(each: PerSymbolResult) -> go.Figure:
    chart = go.Figure()
    for name, side, colour in (("buy and hold", each.held, BENCHMARK_COLOUR), (each.agent, each.own, OWN_COLOUR)):
        rows = downsample_minmax(side.returns.mean(axis=1), MAX_POINTS)
        times = each.panel.clock["time"][rows].astype("datetime64[s]")
        mean, deviation = side.returns[rows].mean(axis=1), side.returns[rows].std(axis=1)
        band = np.concatenate([times, times[::-1]]), np.concatenate([mean + deviation, (mean - deviation)[::-1]])
        look = {"fill": "toself", "fillcolor": colour, "opacity": 0.15, "mode": "none", "hoverinfo": "skip"}
        chart.add_scatter(x=band[0], y=band[1], showlegend=False, legendgroup=name, **look)
        chart.add_scatter(x=times, y=mean, name=escape(name), legendgroup=name, mode="lines", line_color=colour)
    chart.update_yaxes(title="Return: the mean ± the deviation over the symbols", tickformat=".0%")
    return chart.update_layout(height=480, legend=LEGEND, hovermode="x")
