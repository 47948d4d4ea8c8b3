"""The scoring of typed formulas and of a mined model, with the tables and the page that `paperdesk factor` shows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, cast

import numpy as np

from paperdesk.evaluation.backtest import IN_SAMPLE, describe_defects, describe_hindsight, is_in_sample
from paperdesk.files.columns import UnknownFieldError
from paperdesk.files.tables import ColumnSpool
from paperdesk.formulas.engine import describe_lacking, features_of, require_features
from paperdesk.formulas.evaluator import FactorEvaluator, FactorMetrics
from paperdesk.formulas.language import Formula
from paperdesk.formulas.parser import parse
from paperdesk.history import History
from paperdesk.learning.model import Model
from paperdesk.loading import make_agent
from paperdesk.market.build import load_panel
from paperdesk.metrics.performance import METRICS, Metric

from .agent import Factors

TextTable = tuple[list[str], list[list[str]]]  # the headings and the rows

METHOD = (
    "Deciles are formed each month, and their returns are annual and before costs. Excess is the top one's over equal "
    "weights; Sharpe and drawdown are those of the excess. Turnover is the share of the top decile replaced each month."
)
_HEADLINE = {key: METRICS[key] for key in ("ic", "rank_ic", "icir", "coverage")}
_PORTFOLIO = {
    "long": Metric("Top", "{:.2%}"),
    "long_short": Metric("Long-short", "{:.2%}"),
    "excess": Metric("Excess", "{:.2%}"),
    "sharpe": METRICS["sharpe"],
    "max_drawdown": Metric("Drawdown", "{:.2%}"),
    "turnover": Metric("Turnover", "{:.2%}"),
}
_STYLES = {
    "correlation": Metric("Correlation", "{:+.2f}"),
    "rank_ic": METRICS["rank_ic"]._replace(label="Its rank IC"),
    "icir": METRICS["icir"]._replace(label="Its ICIR"),
}
_MEMBERS = {"weight": Metric("Weight", "{:+.3f}"), "rank_ic": METRICS["rank_ic"], "icir": METRICS["icir"]}
_MAX_CHARTS = 20
_MAX_COLUMNS = 10


@dataclass
class FactorScoring:
    """Collects the metrics of several factors, a mined model's pool or typed formulas, on the same data."""

    evaluator: FactorEvaluator
    values: ColumnSpool | None = None  # keeps each factor's values for `write_values`
    factors: list[FactorMetrics] = field(default_factory=list)  # the model first, if there is one
    members: list[dict[str, Any]] = field(default_factory=list)  # the model's formulas
    _about_model: dict[str, Any] = field(default_factory=dict)

    def add_model(self, agent: Factors) -> None:
        """Score a mined model's combined output, each of its seeds alone, and each formula in its pool."""
        evaluator = self.evaluator
        panel = evaluator.panel
        agent.prepare(panel.market, panel.interval, panel.symbols)
        ranker = agent.ranker
        ranker.require_features(panel)
        scores, *seed_scores = ranker.scores(panel, evaluator.rows)
        self._add("pool", scores, column="score")
        seed_metrics = (evaluator.evaluate("", values).headline for values in seed_scores)
        self._about_model = {
            "in_sample": is_in_sample(agent, panel[evaluator.rows[0] : evaluator.rows[-1] + 1]),
            "tried": agent.model.manifest.facts.get("tried", 0),
            "seeds": dict(zip(ranker.seeds, seed_metrics, strict=True)),
        }
        all_values = evaluator.values(ranker.formulas, agent.params.lenient)
        for formula, weight, values in zip(ranker.formulas, ranker.weights.mean(axis=0), all_values, strict=True):
            self.members.append({"formula": str(formula), **evaluator.evaluate("", values).headline, "weight": weight})

    def add_formulas(self, typed: dict[str, Formula], lenient: bool) -> None:
        formulas = list(typed.values())
        require_features(formulas, features_of(self.evaluator.panel), "Write it with the features that there are.")
        for text, values in zip(typed, self.evaluator.values(formulas, lenient), strict=True):
            self._add(text, values, column=text)

    def _add(self, name: str, values: np.ndarray, column: str) -> None:
        self.factors.append(self.evaluator.evaluate(name, values))
        if self.values:
            self.values.add(column, values[self.evaluator.traded])

    @cached_property
    def figures(self) -> list[dict[str, Any]]:
        hindsight = {"hindsight": bool(self.evaluator.panel.hindsight_from(self.evaluator.rows[0]))}
        first, *others = (factor.figures() | hindsight for factor in self.factors)
        return [first | self._about_model, *others]

    @property
    def title(self) -> str:
        stocks = self.evaluator.tradable.any(axis=0).sum()
        dates = self.evaluator.dates
        return f"{stocks:,} stocks, {dates[0]} to {dates[-1]}, against {self.evaluator.horizon}-bar forward returns"

    def remarks(self) -> list[str]:
        about, panel = self._about_model, self.evaluator.panel
        remarks = [IN_SAMPLE] if about.get("in_sample") else []
        remarks += describe_hindsight(panel, self.evaluator.rows[0])
        if about.get("tried"):
            remarks.append(f"The pool has {len(self.members)} formulas, of {about['tried']:,} that were tried.")
        if len(seeds := about.get("seeds", {}).values()) > 1:
            ics, ratios = (sorted(seed[key] for seed in seeds) for key in ("rank_ic", "icir"))
            remarks.append(
                f"Its {len(seeds)} seeds score together. Alone, their rank ICs run from {ics[0]:.2%} to {ics[-1]:.2%}, "
                f"and their ICIRs from {ratios[0]:.2f} to {ratios[-1]:.2f}."
            )
        if np.isnan(self.evaluator.target.values).all():
            horizon = self.evaluator.horizon
            remarks.append(f"No day has {horizon} bars after it, so there is no IC. Choose earlier dates.")
        return remarks + self.notices() + describe_defects(panel.defects)

    def notices(self) -> list[str]:
        return describe_lacking(features_of(self.evaluator.panel))

    def write_values(self, path: Path) -> None:
        """Write every factor's values to a Parquet file, with a row for each day and traded stock of the universe."""
        days, columns = np.nonzero(self.evaluator.traded)
        keys = {"date": self.evaluator.dates[days], "symbol": np.array(self.evaluator.panel.symbols, object)[columns]}
        if self.values:
            self.values.write(path, keys, {"in_sample": str(self.figures[0].get("in_sample", False)).lower()})


def score_factors(
    history: History,
    first: date | None,
    last: date | None,
    formulas: dict[str, Formula],
    *,
    model: Path | None = None,
    horizon: int = 20,
    lenient: bool = False,
    out: Path | None = None,
) -> FactorScoring:
    """Measure how well formulas, keyed by their text, and a mined model rank stocks by their forward returns.

    With `out`, every stock's daily values are also written to that Parquet file.
    """
    agent = cast(Factors, make_agent("factors", {}, Model.load(model))) if model else None
    fields = {name for formula in formulas.values() for name in formula.fields}
    fields.update(agent.reads_fields if agent else ())
    try:
        panel = load_panel(history.path, history.market, history.symbols, history.universe, fields=sorted(fields))
    except UnknownFieldError as error:
        for text in formulas:  # the parser's error is better, since it points at the name in the formula
            parse(text, error.available)
        raise
    evaluator = FactorEvaluator(panel, panel.rows(first, last), horizon)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=out.parent) if out else nullcontext() as scratch:
        scoring = FactorScoring(evaluator, scratch and ColumnSpool(scratch))
        if agent:
            scoring.add_model(agent)
        scoring.add_formulas(formulas, lenient)
        if out:
            scoring.write_values(out)
    return scoring


def write_scoring_page(scoring: FactorScoring, path: Path) -> None:
    # Imported here, since plotly is slow to load and the terminal's tables do without it.
    from paperdesk.reporting.charts import factor_chart
    from paperdesk.reporting.html import chart_html, heading, paragraphs, text_table_html, write_page

    def html(tables: Iterator[TextTable]) -> str:
        return "".join("<br>" + text_table_html(*table) for table in tables)

    remarks = [METHOD, *scoring.remarks()]
    if len(scoring.factors) > _MAX_CHARTS:
        remarks.append(f"Only the first {_MAX_CHARTS} have charts.")
    parts = [html(overview_tables(scoring)), paragraphs(remarks)]
    for factor, figures in zip(scoring.factors[:_MAX_CHARTS], scoring.figures, strict=False):
        parts += [heading(factor.name), chart_html(factor_chart(factor, figures)), html(detail_tables(figures))]
    if scoring.members:
        parts += [heading("The pool's formulas"), html(member_tables(scoring.members))]
    write_page(path, scoring.title, *parts)


def overview_tables(scoring: FactorScoring) -> Iterator[TextTable]:
    """Yield a table of ICs and a table of portfolio returns, each with a row for every factor."""
    rows = {figures["formula"]: figures for figures in scoring.figures}
    yield _table("Formula", rows, _HEADLINE)
    yield _table("Formula", rows, _PORTFOLIO)


def detail_tables(figures: Mapping[str, Any]) -> Iterator[TextTable]:
    """Yield one factor's tables: return by decile, rank IC by year and by delay, and correlation with styles."""

    def one_row_tables(heading: str, name: str, values: Mapping[Any, float]) -> Iterator[TextTable]:
        for first in range(0, len(values), _MAX_COLUMNS):
            keys = list(values)[first : first + _MAX_COLUMNS]
            yield _table(heading, {name: values}, {key: Metric(str(key), "{:.1%}") for key in keys})

    yield from one_row_tables("Decile", "Return", dict(enumerate(figures["deciles"], start=1)))
    yield from one_row_tables("Year", "Rank IC", figures["by_year"])
    yield from one_row_tables("Bars later", "Rank IC", figures["decay"])
    yield _table("Style", figures["styles"], _STYLES)


def member_tables(members: Sequence[Mapping[str, Any]]) -> Iterator[TextTable]:
    if members:
        yield _table("Heaviest formulas", {member["formula"]: member for member in members}, _MEMBERS)


def _table(heading: str, rows: Mapping[str, Mapping[Any, Any]], columns: Mapping[Any, Metric]) -> TextTable:
    texts = [[name, *(_cell(row[key], metric) for key, metric in columns.items())] for name, row in rows.items()]
    return [heading, *(metric.label for metric in columns.values())], texts


def _cell(value: float, metric: Metric) -> str:
    if not math.isfinite(value):
        return "-"
    return metric.pattern.format(value) if abs(value) < 1e4 else f"{value:.1e}"
