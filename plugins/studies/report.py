"""The report on a study's finished experiments: its tables as text and as CSV files, and one HTML page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import plotly.io
from plotly.graph_objects import Figure

from paperdesk.display import Displayed, TextTable
from paperdesk.errors import InputError, suggest
from paperdesk.evaluation.backtest import describe_symbols
from paperdesk.metrics.performance import COMPACT_METRICS, Metric
from paperdesk.reporting.charts import equity_chart, heat_map
from paperdesk.reporting.html import chart_html, heading, paragraphs, table_html, write_page, write_symbols_csv

from .framework import VERDICT, Experiment, ExperimentResult, Study, StudyContext, Table

_CURVE_POINTS = 1_000
_ONLY_IN_CSV = ("annual_return", "held_annual_return", "turnover", "long_short", "tracking_error")

_GAIN, _SHARE, _RATIO, _COUNT = "{:+,.1%}", "{:.1%}", "{:.2f}", "{:,.0f}"
# A column that ends in _mean is shown with its _std.
_COLUMNS = COMPACT_METRICS | {
    "total_return_mean": Metric("Seeds alone", _GAIN),
    "without_costs": Metric("No costs", _GAIN),
    "held_total_return": Metric("Benchmark", _GAIN),
    "held_annual_return": Metric("Benchmark, a year", _GAIN),
    "sharpe_mean": Metric("Seeds' Sharpe", _RATIO),
    "turnover": Metric("Turnover", _COUNT),
    "seeds": Metric("Seeds", _COUNT),
    "folds": Metric("Folds", _COUNT),
    "p_value": Metric("p", "{:.3f}"),
    "p_without_costs": Metric("p, no costs", "{:.3f}"),
    "signal_accuracy": Metric("Signal right", _SHARE),
    "majority": Metric("Commoner move", _SHARE),
    "value": Metric("Value", "{:,.3f}"),
    "excess_sharpe": Metric("Sharpe over 2%", _RATIO),
}


@dataclass(frozen=True, repr=False)
class Report(Displayed):
    """A study's finished and failed experiments, from which its tables, remarks and page are made."""

    study: Study
    context: StudyContext
    finished: list[tuple[Experiment, ExperimentResult]]
    planned: int
    failures: dict[str, str]

    @cached_property
    def tables(self) -> dict[Table, pd.DataFrame]:
        rows: dict[Table, list[dict[str, Any]]] = {}
        for run, result in self.finished:
            rows.setdefault(run.table, []).extend(run.labels | row for row in result.rows)
        return {table: pd.DataFrame(rows[table]).dropna(axis="columns", how="all") for table in rows}

    @property
    def title(self) -> str:
        return f"{self.study.title}, on {describe_symbols(self.context.history.panel())}"

    def remarks(self) -> list[str]:
        context = self.context
        overrides = [f"{key}={value}" for key in ("seeds", "folds", "trials") if (value := getattr(context, key))]
        overrides += [f"{key}={value}" for key, value in context.params.items()]
        caveat = context.sized(" Its models are too briefly trained to judge a method by.", "")
        size = ", ".join([context.size, *overrides])
        remarks = [f"{context.split} Returns are after costs.", f"Size: {size}.{caveat}"]
        if context.lacks_series:
            remarks.append("The data lacks the source's macro series, so its variants do without.")
        if len(self.finished) < self.planned:
            remarks.append(f"Finished: {len(self.finished)} of {self.planned} runs.")
        return remarks + [f"{name} failed: {reason}" for name, reason in self.failures.items()]

    def table(self, name: str) -> pd.DataFrame:
        """Return the table that is written as `name`.csv."""
        frames = {table.name: frame for table, frame in self.tables.items()}
        if name not in frames:
            raise InputError(f"The study has no table {name!r}. {suggest(name, frames)}")
        return frames[name]

    def _headline(self) -> str:
        names = ", ".join(table.name for table in self.tables)
        return f"{len(self.finished)} of {self.planned} runs finished, in the tables {names}"

    def _tables(self) -> list[TextTable]:
        shown = (as_text(table, frame, [*table.labels, *table.brief]) for table, frame in self.tables.items())
        return [TextTable(list(frame.columns), frame.to_numpy().tolist()) for frame in shown]

    def notes(self, table: Table) -> list[str]:
        return [note for run, result in self.finished if run.table == table for note in result.notes]

    def summary(self) -> dict[str, Any]:
        verdict = next((result.rows[0] for run, result in self.finished if run.table == VERDICT), {})
        return {
            **self.context.identity,
            **{key: verdict.get(key) for key in ("verdict", "p_value")},
            "finished": len(self.finished),
            "planned": self.planned,
            "failures": self.failures,
            "tables": {table.name: frame.to_dict("records") for table, frame in self.tables.items()},
        }

    def write(self) -> None:
        folder = self.context.store.folder
        parts = [paragraphs(self.remarks())]
        for table, frame in self.tables.items():
            path = folder / f"{table.name}.csv"
            if "symbol" in frame:
                write_symbols_csv(frame, path)
            else:
                frame.to_csv(path, index=False)
            parts += [heading(table.title), paragraphs([table.text]), _dense_table_html(table, frame)]
            parts += [paragraphs(self.notes(table)), *self._charts(table)]
        write_page(folder / "report.html", self.title, *parts)

    def _charts(self, table: Table) -> Iterator[str]:
        finished = [(run, result) for run, result in self.finished if run.table == table]
        if table.chart:
            yield chart_html(table.chart(self.tables[table]))
        groups: dict[str, dict[str, pd.Series]] = {}
        for run, result in finished:
            if table.curves_by is not None and result.returns:
                title = ", ".join(str(run.labels[key]) for key in table.curves_by)
                name = ", ".join(str(label) for key, label in run.labels.items() if key not in table.curves_by)
                growth = {key: (returns.series + 1).cumprod() for key, returns in result.returns.items()}
                curves = groups.setdefault(title, {})
                curves[name or self.context.agent] = growth["own"]
                curves.setdefault(self.context.benchmark or "buy and hold", growth["held"])
        for title, curves in groups.items():
            yield heading(title, 3) + chart_html(equity_chart(curves, "1 at the start", _CURVE_POINTS))
        for _, result in finished:
            for title, picture in result.pictures.items():
                yield heading(title, 3) + chart_html(Figure(plotly.io.from_json(picture)))


def _dense_table_html(table: Table, frame: pd.DataFrame) -> str:
    shown = [key for key in frame.columns if key in table.brief or key not in _ONLY_IN_CSV]
    unbroken = as_text(table, frame, shown).replace(" ± ", "\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}", regex=True)
    return table_html(unbroken).replace('class="dataframe"', 'class="dense"', 1)


def pivot_heat_map(frame: pd.DataFrame, across: str, down: str, value: str, pattern: str, log: bool = False) -> Figure:
    """Plot the column `value` against the columns `across` and `down`. With `log`, the shading is logarithmic."""
    table = frame.reindex(columns=[across, down, value]).pivot_table(value, down, across, sort=False)
    values = table.to_numpy(float)
    shades = np.log(values.clip(min=1e-9)) if log else values
    chart = heat_map(table, pattern, z=shades, colorscale="Blues", hoverinfo="skip")
    return chart.update_layout(xaxis_title=across.capitalize(), yaxis_title=down.capitalize(), height=320)


def as_text(table: Table, frame: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Return the given columns of a table's rows, with labels for headings and formatted text for values."""
    metrics = _COLUMNS | dict(table.columns)
    shown = [key for key in columns if key in frame and not key.endswith("_std")]
    rows = [[_cell(row, key, metrics.get(key)) for key in shown] for row in frame.to_dict("records")]
    return pd.DataFrame(rows, columns=[metrics[key].label if key in metrics else key.capitalize() for key in shown])


def _cell(row: dict[str, Any], key: str, metric: Metric | None) -> str:
    if pd.isna(row[key]):
        return ""
    if metric is None:
        return str(row[key])
    if key.endswith("_mean"):
        return metric.format_spread(row[key], row[key.removesuffix("mean") + "std"])
    return metric.format(row[key])
