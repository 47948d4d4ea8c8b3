"""The report pages and CSV files that `replay`, `train`, `evaluate` and `tune` write."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from pydantic import TypeAdapter

from ..evaluation.backtest import BacktestResult, describe_hindsight
from ..evaluation.comparison import Comparison
from ..evaluation.per_symbol import PerSymbolResult
from ..learning.model import Manifest
from ..learning.training import CURVES
from ..metrics.account_history import AccountHistory
from ..metrics.returns import monthly_returns
from ..metrics.trades import TRADE_COLUMNS, TRADES_FILE, Trades
from .charts import monthly_table
from .curve_csv import time_labels, write_curve
from .html import chart_html, heading, paragraphs, table_html, text_table_html, write_page, write_symbols_csv
from .result_charts import backtest_chart, evaluation_chart, spread_chart, training_chart
from .sections import account_sections, attribution_section, excess_section
from .spreadsheet import csv_bytes
from .trades_section import round_trips_section

if TYPE_CHECKING:
    from ..evaluation.results import Evaluation

_MAX_FILLS = _MAX_TRIALS = 200
_MAX_CELL = 120  # characters


def write_backtest_report(backtest: BacktestResult, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    result = backtest.result
    fills = _with_time_labels(result.fills, result.panel.interval)
    write_curve(folder / "equity.csv", result.equity, result.panel.interval)
    write_symbols_csv(fills, folder / "fills.csv")
    (folder / "trades.csv").write_bytes(csv_bytes(TRADE_COLUMNS, backtest.round_trips.rows()))
    (folder / TRADES_FILE).write_bytes(TypeAdapter(Trades).dump_json(backtest.round_trips))
    excess = _excess_table(backtest.comparison)
    _with_time_labels(excess, result.panel.interval).to_csv(folder / "excess.csv", index=False)
    parts = [
        _warning(backtest.warning),
        text_table_html(["", *backtest.columns], backtest.figures()),
        paragraphs(backtest.remarks()),
        chart_html(backtest_chart(backtest)),
        _excess_section(backtest.comparison),
        attribution_section(backtest.attribution),
        *account_sections(AccountHistory.of(result)),
        round_trips_section(backtest.round_trips),
    ]
    for finding in backtest.findings:
        if finding.chart:
            parts.append(heading(finding.title) + paragraphs([finding.text]) + chart_html(finding.chart()))
    parts.append(heading(f"The last {_MAX_FILLS} of {len(fills):,} fills" if len(fills) > _MAX_FILLS else "Fills"))
    parts.append(table_html(fills.tail(_MAX_FILLS)) if len(fills) else paragraphs(["None."]))
    write_page(folder / "report.html", backtest.title, *parts)


def _excess_table(comparison: Comparison) -> pd.DataFrame:
    closes, growth = comparison.excess.closes, comparison.excess_curve
    values = {"equity": [close.equity for close in closes], "benchmark": [close.level for close in closes]}
    return pd.DataFrame({"time": growth.index, **values, "excess": growth.to_numpy() - 1})


def _excess_section(comparison: Comparison) -> str:
    remarks = describe_hindsight(comparison.benchmark.panel) + comparison.remarks()
    return excess_section(comparison.excess, remarks, comparison.attribution)


def write_per_symbol_report(result: PerSymbolResult, folder: Path) -> None:
    """Write each.csv and report.html for a replay that traded every symbol in an account of its own."""
    folder.mkdir(parents=True, exist_ok=True)
    table = result.own.figures.assign(benchmark_return=result.held.figures["total_return"])
    write_symbols_csv(table.reset_index(), folder / "each.csv")
    figures = text_table_html(["", result.agent, "buy and hold"], result.figures())
    remarks, chart = paragraphs(result.remarks()), chart_html(spread_chart(result))
    write_page(folder / "report.html", result.title, _warning(result.warning), figures, remarks, chart)


def write_training_report(manifest: Manifest, folder: Path, warnings: list[str]) -> None:
    """Write training.html, which plots the training curves in a model's folder with a line for each seed."""
    remarks = [manifest.facts.get(key, "") for key in ("summary", "warning")] + warnings
    remarks.append("Each line is one seed. The curves are those of training, exploration included.")
    title = f"Training {manifest.agent}, {manifest.first} to {manifest.last}"
    write_page(
        folder / "training.html", title, paragraphs(remarks), chart_html(training_chart(pd.read_csv(folder / CURVES)))
    )


def _warning(text: str | None) -> str:
    return heading(text) if text else ""


def _with_time_labels(table: pd.DataFrame, interval: int) -> pd.DataFrame:
    return table.assign(time=time_labels(table["time"], interval).to_numpy(zero_copy_only=False))


def write_evaluation_report(
    evaluation: "Evaluation", folder: Path, remarks: list[str] | None = None, trials: pd.DataFrame | None = None
) -> None:
    """Write an evaluation's returns.csv and report.html to the folder. `tune` adds its `remarks` and `trials`."""
    from ..evaluation.results import TABLE_METRICS  # its significance tests are slow to import

    folder.mkdir(parents=True, exist_ok=True)
    parts = [_warning(evaluation.warning), heading(evaluation.sentence)]
    if evaluation.fold_results:
        evaluation.returns.to_csv(folder / "returns.csv", float_format="%.10g")
        parts += [
            text_table_html(["", *(metric.label for metric in TABLE_METRICS.values())], evaluation.figures()),
            paragraphs(evaluation.remarks() + (remarks or [])),
            chart_html(evaluation_chart(evaluation)),
            _excess_section(evaluation.comparison),
            attribution_section(evaluation.attribution),
            heading("Folds"),
            text_table_html(*evaluation.fold_figures()),
            heading("Monthly returns"),
            monthly_table(monthly_returns(pd.Series(evaluation.returns[evaluation.spec.name] + 1).cumprod(), 1.0)),
        ]
    if evaluation.rivals:
        shown = [rival.trial.summary() | {"reason": rival.reason} for rival in evaluation.rivals[:_MAX_TRIALS]]
        columns = ["id", "agent", "command", "symbols", "first", "last", "reason", "params"]
        rows = [[str(trial[column])[:_MAX_CELL] for column in columns] for trial in shown]
        title = f"The other trials that count ({len(shown):,} of {len(evaluation.rivals):,})"
        parts += [heading(title), text_table_html([column.capitalize() for column in columns], rows)]
    if trials is not None and len(trials):
        ranked = trials.sort_values(["state", "score"], ascending=[True, False]).round({"score": 2}).reset_index()
        parts += [heading("The search"), table_html(ranked.astype(object).fillna(""))]
    write_page(folder / "report.html", evaluation.title, *parts)
