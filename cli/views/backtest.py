"""The screens of `replay`, `train`, `evaluate` and `tune`."""

from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import TYPE_CHECKING

import numpy as np
from rich.console import Group, RenderableType
from rich.text import Text

from paperdesk.evaluation.backtest import BacktestResult, describe_defects
from paperdesk.evaluation.comparison import Comparison
from paperdesk.evaluation.per_symbol import PerSymbolResult
from paperdesk.learning.model import Model
from paperdesk.market.checks.hindsight import Hindsight
from paperdesk.metrics.excess_text import YEAR_HEADINGS, year_figures
from paperdesk.reporting.downsampling import downsample_minmax
from paperdesk.reporting.trades_text import describe_round_trips

from ..output import Curve, plain, plot, plot_width, pluralised, table

if TYPE_CHECKING:  # these load scipy and optuna, which would slow every `replay`
    from paperdesk.evaluation.results import Evaluation
    from paperdesk.evaluation.tuning import Tuning

_PLOT_HEIGHT, _EXCESS_PLOT_HEIGHT = 16, 11
_STYLES = {"skill": "bold green", "no evidence": "bold", "too little data": "bold yellow"}


def render_replay(result: BacktestResult | PerSymbolResult, out: Path | None) -> RenderableType:
    if isinstance(result, PerSymbolResult):
        body = [Text(), table([""], [result.agent, "buy and hold"], result.figures())]
        files = "each.csv"
    else:
        body = [_plot_returns(result), table([""], result.columns, result.figures())]
        body += _round_trips(result)
        body += _against_benchmark(result.comparison) if result.chose_benchmark else []
        files = "equity.csv, fills.csv, trades.csv, excess.csv"
    written = [f"Wrote {files} and report.html to {out}."] if out else []
    return Group(
        *_warning(result.warning), plain(result.title, "bold"), *body, Text(), *map(plain, result.remarks() + written)
    )


def _warning(text: str | None) -> list[RenderableType]:
    return [plain(text, "bold yellow"), Text()] if text else []


def _round_trips(backtest: BacktestResult) -> list[RenderableType]:
    figures = backtest.round_trips.figures()
    return [Text(), plain(describe_round_trips(figures))] if figures["round_trips"] else []


def _plot_returns(backtest: BacktestResult) -> Text:
    panel = backtest.result.panel
    curves = []
    for name, run in (backtest.benchmark.name, backtest.benchmark), (backtest.agent, backtest.result):
        # The x axis counts bars rather than time, so that nights and weekends take no room.
        known = np.flatnonzero(~np.isnan(run.curve))
        rows = known[downsample_minmax(run.curve[known], 4 * plot_width())]
        percent = 100 * (run.curve[rows] / backtest.result.initial_cash - 1)
        curves.append(Curve(name, rows.tolist(), percent.tolist(), is_main=run is backtest.result))
    chart, legend = plot(curves, len(panel), lambda row: panel.label(row)[:10], _PLOT_HEIGHT)
    return chart + "\n  Return in %  " + legend + "\n"


def _against_benchmark(comparison: Comparison) -> list[RenderableType]:
    """Return the excess curve, and a table of the excess in each year."""
    panel, growth = comparison.benchmark.panel, comparison.excess_curve.to_numpy()
    if len(growth) < 2:
        return []
    points = downsample_minmax(growth, 4 * plot_width())
    name = f"over {comparison.benchmark.name}"
    curve = Curve(name, comparison.rows[points].tolist(), (100 * (growth[points] - 1)).tolist(), is_main=True)
    chart, legend = plot([curve], len(panel), lambda row: panel.label(row)[:10], _EXCESS_PLOT_HEIGHT)
    years = table(YEAR_HEADINGS[:1], YEAR_HEADINGS[1:], year_figures(comparison.excess))
    return [Text(), chart + "\n  Excess in %  " + legend + "\n", years]


def render_model(model: Model, out: Path, defects: tuple[str, ...], hindsight: Hindsight | None) -> RenderableType:
    manifest = model.manifest
    validated = f", validating from {manifest.validate_from}" if manifest.validate_from else ""
    steps = "" if manifest.steps == 1 else f": {manifest.steps:,} steps"  # one step is a model fitted at once
    parts: list[RenderableType] = [
        plain(f"{manifest.agent}, {manifest.first} to {manifest.last}{validated}{steps}", "bold"),
        plain(manifest.facts.get("summary", "")),
    ]
    warnings = hindsight and hindsight.warning, manifest.facts.get("warning")
    parts += [plain(warning, "yellow") for warning in warnings if warning]
    if candidates := manifest.facts.get("candidates"):
        first, *figures, last = (name.capitalize() for name in candidates[0])
        parts += [Text(), table([first], figures, (list(candidate.values()) for candidate in candidates), last)]
    if manifest.metrics:
        spreads = {name: (mean(values), min(values), max(values)) for name, values in manifest.metrics.items()}
        rows = ([name, *(_metric(name, figure) for figure in row)] for name, row in spreads.items())
        seeds = f"Over {pluralised(len(manifest.seeds), 'seed')}"
        parts += [Text(), table([seeds], ["Mean", "Lowest", "Highest"], rows)]
        parts += [Text(), Text(model.caveat)]
    return Group(*parts, *map(plain, describe_defects(defects)), plain(f"Saved the model {model.digest} to {out}."))


def _metric(name: str, figure: float) -> str:
    if name.endswith("return"):
        return f"{figure:+.2%}"
    if name.endswith("IC"):
        return f"{figure:.3f}"
    return f"{figure:,.0f}" if name.endswith("fills") else f"{figure:.2f}"


def render_evaluation(evaluation: "Evaluation", out: Path | None, more_remarks: Sequence[str] = ()) -> RenderableType:
    from paperdesk.evaluation.results import TABLE_METRICS

    parts: list[RenderableType] = [*_warning(evaluation.warning), plain(evaluation.title, "bold"), Text()]
    if evaluation.fold_results:
        parts += [table([""], [label for label, _ in TABLE_METRICS.values()], evaluation.figures()), Text()]
        if len(evaluation.fold_results) > 1:
            headings, rows = evaluation.fold_figures()
            parts += [table(headings[:2], headings[2:], rows), Text()]
        if evaluation.benchmark:
            parts += [*_against_benchmark(evaluation.comparison)[1:], Text()]
        written = [f"Wrote report.html and returns.csv to {out}."] if out else []
        parts += [*map(plain, [*evaluation.remarks(), *more_remarks, *written]), Text()]
    return Group(*parts, plain(evaluation.sentence, _STYLES[evaluation.verdict]))


def render_tuning(tuning: "Tuning") -> RenderableType:
    saved = [f"Saved its model to {tuning.model}."] if tuning.model else []
    return render_evaluation(tuning.evaluation, tuning.folder, tuning.remarks() + saved)
