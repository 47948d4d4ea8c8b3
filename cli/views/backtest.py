"""The results of `replay` and `train`."""

from pathlib import Path
from statistics import mean

import numpy as np
from rich.console import Group, RenderableType
from rich.text import Text

from paperdesk.evaluation.backtest import BacktestResult, describe_defects
from paperdesk.evaluation.per_symbol import PerSymbolResult
from paperdesk.learning.model import Model
from paperdesk.reporting.charts import downsample_minmax

from ..output import console, plain, table

_PLOT_HEIGHT, _WIDEST_PLOT = 16, 110


def render_backtest(trial: BacktestResult, out: Path | None) -> RenderableType:
    written = [f"Wrote equity.csv, fills.csv and report.html to {out}."] if out else []
    return Group(
        plain(trial.title, "bold"),
        _plot(trial),
        table([""], trial.columns, trial.figures()),
        Text(),
        *map(plain, trial.remarks() + written),
    )


def render_per_symbol(each: PerSymbolResult, out: Path | None) -> RenderableType:
    written = [f"Wrote each.csv and report.html to {out}."] if out else []
    figures = table([""], [each.agent, "buy and hold"], each.figures())
    return Group(plain(each.title, "bold"), Text(), figures, Text(), *map(plain, each.remarks() + written))


def _plot(trial: BacktestResult) -> Text:
    import plotext

    width, panel = min(console().width, _WIDEST_PLOT), trial.result.panel
    plotext.terminal.limit(False, False)
    figure = plotext.figure.clear().theme("colorless").plot_size(width, _PLOT_HEIGHT)
    legend = Text("  ")
    for name, run, symbol, colour in (
        (trial.benchmark_name, trial.benchmark, "·", "white"),
        (trial.agent, trial.result, "braille", "cyan"),
    ):
        # By bar and not by time, so that nights and weekends take no room.
        points = downsample_minmax(run.curve, 4 * width)
        rows = panel.clock["time"].searchsorted(run.panel.clock["time"][points])
        marker = plotext.marker(symbol, plotext.pixel(colour))
        figure.draw(
            figure.signal(
                rows.tolist(), (100 * (run.curve[points] / run.initial_cash - 1)).tolist(), marker=marker
            ).lines()
        )
        legend += plain(f"  {'⠒⠒' if symbol == 'braille' else '··'} {name}", colour)
    ticks = np.unique(np.linspace(0, len(panel) - 1, 4, dtype=int)).tolist()
    figure.ruler("x").ticks(ticks, [panel.label(row)[:10] for row in ticks])
    return (
        Text.from_ansi(figure.build().string().rstrip(), no_wrap=True) + Text("\n  Return in %") + legend + Text("\n")
    )


def render_model(model: Model, out: Path, defects: tuple[str, ...], warnings: list[str]) -> RenderableType:
    manifest = model.manifest
    validated = f", validating from {manifest.validate_from}" if manifest.validate_from else ""
    parts: list[RenderableType] = [
        plain(f"{manifest.agent}, {manifest.first} to {manifest.last}{validated}: {manifest.steps:,} steps", "bold"),
        plain(manifest.facts.get("summary", "")),
    ]
    parts += [plain(warning, "yellow") for warning in (*warnings, manifest.facts.get("warning")) if warning]
    if candidates := manifest.facts.get("candidates"):
        first, *figures, last = (name.capitalize() for name in candidates[0])
        parts += [Text(), table([first], figures, (list(candidate.values()) for candidate in candidates), last)]
    if manifest.metrics:
        rows = (
            [name, *(_metric(name, figure) for figure in (mean(values), min(values), max(values)))]
            for name, values in manifest.metrics.items()
        )
        seeds = f"Over {len(manifest.seeds)} seed{'s' * (len(manifest.seeds) > 1)}"
        parts += [Text(), table([seeds], ["Mean", "Lowest", "Highest"], rows)]
        parts += [Text(), Text("These figures helped to choose the model, so they flatter it. Replay later dates.")]
    return Group(*parts, *map(plain, describe_defects(defects)), plain(f"Saved the model {model.digest} to {out}."))


def _metric(name: str, figure: float) -> str:
    return (
        f"{figure:+.2%}" if name.endswith("return") else f"{figure:,.0f}" if name.endswith("fills") else f"{figure:.2f}"
    )
