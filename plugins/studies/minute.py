"""The study of the minute agent: a Bayesian search for each of five stocks, and White's Reality Check of its models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from paperdesk import InputError, Terms
from paperdesk.evaluation.backtest import BacktestResult
from paperdesk.learning.model import Model
from paperdesk.metrics.performance import Metric
from paperdesk.metrics.significance import reality_check
from paperdesk.reporting.charts import MAX_POINTS
from paperdesk.reporting.sections import trades_chart

from ..minute.params import MinuteParams
from .framework import PAPER, Experiment, ExperimentResult, Settings, Study, StudyContext, Table

PRESETS: dict[str, Settings] = {"default": {}, "paper": PAPER}
_STOCKS = 5
_RIVALS = 4  # the source compares this many of its search's settings on its main stock

SEARCH = Table(
    "search",
    "The Bayesian search",
    "Each trial trains one seed on the earlier half of the training span. Its score is the Sharpe ratio of its edge "
    "on the later half. The search never sees the test. The paper preset learns without costs, as the source did.",
    labels=("symbol", "preset"),
    brief=("trial", "learning_rate", "discount", "dropout", "batch", "score"),
    columns={
        "learning_rate": Metric("Rate", "{:.2g}"),
        "discount": Metric("Discount", "{:.3f}"),
        "dropout": Metric("Dropout", "{:.2f}"),
        "batch": Metric("Batch", "{:.0f}"),
        "score": Metric("Score", "{:.2f}"),
    },
)
VALIDATION = Table(
    "validation",
    "The chosen settings in validation",
    "These dates chose a paper model's best round, and whether a default one trades, so they flatter both. "
    "A number is a setting's place in its search.",
    labels=("symbol", "agent"),
    brief=("total_return", "without_costs", "held_total_return", "max_drawdown"),
)
STOCKS = Table(
    "stocks",
    "The chosen settings on the test span",
    "Each was trained again on the whole training span. The pictures are of the main stock's best paper model.",
    labels=("symbol", "agent"),
    brief=("total_return", "without_costs", "held_total_return", "sharpe", "fills"),
    curves_by=("symbol",),
)
REALITY = Table(
    "reality",
    "White's Reality Check",
    "Could a model be so far ahead of holding by luck? A p below 0.05 says no. Only the row for the best of all a "
    "stock's models allows for having tried several.",
    labels=("symbol",),
    brief=("agent", "p_value", "p_without_costs"),
)


@dataclass(frozen=True)
class _Choice:
    """The setting that took a given place in one stock's search."""

    stock: StudyContext
    search: Experiment
    place: int

    @property
    def labels(self) -> tuple[str, str]:
        symbol, preset = self.search.labels.values()
        return symbol, preset if self.place == 1 else f"{preset} {self.place}"

    def model(self) -> Model:
        preset, trials = self.search.labels["preset"], self.stock.store.finish(self.search).rows
        ranked = sorted((row for row in trials if row["score"] is not None), key=lambda row: -row["score"])
        if len(ranked) < self.place:
            raise InputError(f"Only {len(ranked)} trials of {self.search.name} were completed. Give more --trials.")
        values = {key: value for key, value in ranked[self.place - 1].items() if key in MinuteParams.ranges}
        name, variant = "-".join(self.labels), {**PRESETS[preset], **values}
        return self.stock.train(name, variant, _effort(self.stock, preset), preset == "paper", _terms(preset))


def runs(context: StudyContext) -> Iterator[Experiment]:
    symbols = list(context.history.symbols or context.history.panel().symbols[:_STOCKS])
    trials = context.trials or context.sized(2, 30)
    for symbol in symbols:
        stock, is_main = context.only([symbol]), symbol == symbols[0]
        choices = []
        for preset in PRESETS:
            yield (search := SEARCH.run(symbol, preset, work=partial(_search, stock, symbol, preset, trials)))
            places = min(_RIVALS, trials) if is_main and preset == "paper" else 1
            choices += [_Choice(stock, search, place) for place in range(1, places + 1)]
        yield from (VALIDATION.run(*choice.labels, work=partial(_validate, choice)) for choice in choices)
        pictured = (symbols[0], "paper")
        tests = [STOCKS.run(*each.labels, work=partial(_test, each, each.labels == pictured)) for each in choices]
        yield from tests
        yield REALITY.run(symbol, work=partial(_reality_checks, context, tests))
    yield context.only(symbols).verdict(_effort(context, "default"))


def _effort(context: StudyContext, preset: str) -> Settings:
    return context.sized({"rounds": 1 if preset == "paper" else 3}, {})


def _terms(preset: str) -> Terms | None:
    return Terms(costs="none") if preset == "paper" else None


def _search(stock: StudyContext, symbol: str, preset: str, trials: int) -> ExperimentResult:
    table = stock.search(f"{symbol}-{preset}", PRESETS[preset], _effort(stock, preset), trials, _terms(preset))
    return ExperimentResult(rows=table.drop(columns=["state", "failure"]).reset_index().to_dict("records"))


def _validate(choice: _Choice) -> ExperimentResult:
    model = choice.model()
    if not model.manifest.validate_from:
        raise InputError("The model has no validation span. Set a validation_share above 0.")
    backtest = choice.stock.test(model, (model.manifest.validate_from, model.manifest.last))
    return ExperimentResult(rows=ExperimentResult.of(backtest).rows)


def _test(choice: _Choice, has_pictures: bool) -> ExperimentResult:
    backtest = choice.stock.test(choice.model())
    result = ExperimentResult.of(backtest)
    if has_pictures and len(backtest.fills):
        result = result.with_picture("Its trades in the session that has the most", _busiest_session_chart(backtest))
    for finding in backtest.findings:
        if has_pictures and finding.chart:
            result = result.with_picture(finding.title, finding.chart())
    return result


def _busiest_session_chart(backtest: BacktestResult) -> go.Figure:
    panel, fills = backtest.result.panel, backtest.fills
    times, days = backtest.equity.index, panel.clock["day"]
    fill_days = days[times.searchsorted(fills["time"])]
    busiest = np.bincount(fill_days).argmax()
    prices = pd.DataFrame(panel.bars["mark"], times, list(panel.symbols)).loc[days == busiest]
    return trades_chart(prices, fills.assign(level=fills["price"]).loc[fill_days == busiest], MAX_POINTS)


def _reality_checks(context: StudyContext, tests: Sequence[Experiment]) -> ExperimentResult:
    returns = {run.labels["agent"]: context.store.finish(run).returns for run in tests}

    def p_value(names: Sequence[str], key: str) -> float:
        leads = (returns[name][key].series.sub(returns[name]["held"].series, fill_value=0) for name in names)
        first, *rivals = leads
        return reality_check(first, rivals)

    groups = {name: [name] for name in returns} | {f"best of {len(returns)}": list(returns)}
    rows = [
        {"agent": label, "p_value": p_value(names, "own"), "p_without_costs": p_value(names, "cost_free")}
        for label, names in groups.items()
    ]
    return ExperimentResult(rows=rows)


STUDY = Study("Minute trading by an LSTM", 0.2, runs)
