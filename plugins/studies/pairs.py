"""The study of the pairs agent: its choice of pairs, and four DQN variants against GGR, random trading and holding."""

import math
from collections.abc import Iterator
from datetime import date
from functools import partial
from itertools import product
from typing import Any, cast

import numpy as np
import pandas as pd
from statsmodels.tsa.stattools import ADFullerResult, adfuller

from paperdesk.learning.model import Model
from paperdesk.loading import make_agent
from paperdesk.metrics.performance import Metric
from paperdesk.reporting.result_charts import trainings_chart

from .framework import PAPER, TRADING, Experiment, ExperimentResult, Settings, Study, StudyContext, Table, spread

PRESETS = ("paper", "default")
VARIANTS = {"DQN": None, "Double": "double", "Prioritised": "prioritised", "Dueling": "dueling"}
_DRAWS = 5
_ADF_POINTS = 2_500  # a longer span is thinned evenly
_CURVES = ("max_q", "reward", "loss")
_FEWEST_PRICES = 20  # that differ, for an ADF test; a delisted symbol has fewer
_NO_PAIR = "none passed"
Span = tuple[date, date]

CANDIDATES = Table(
    "candidates",
    "The candidates",
    "Each preset's first choices at the end of training, with Engle-Granger's p. The paper takes, of those that pass, "
    "the highest coefficient: the slope of the steadier price on the other.",
    labels=("preset",),
    brief=("pair", "correlation", "p", "coefficient", "verdict"),
    columns={
        "correlation": Metric("Correlation", "{:.3f}"),
        "p": Metric("p", "{:.2g}"),
        "coefficient": Metric("Coefficient", "{:.3f}"),
    },
)
UNIT_ROOTS = Table(
    "adf",
    "Unit roots",
    "ADF statistics of the paper's candidates. A price should lie above the critical values, and its change below. "
    "The test span is only described, and chose nothing.",
    labels=("span",),
    brief=("symbol", "price", "price_p", "change", "change_p", "1%"),
    columns={
        "price": Metric("Price", "{:.2f}"),
        "price_p": Metric("Its p", "{:.3f}"),
        "change": Metric("Change", "{:.2f}"),
        "change_p": Metric("Change's p", "{:.3f}"),
        **{level: Metric(f"At {level}", "{:.3f}") for level in ("1%", "5%", "10%")},
    },
)
LEARNING = Table(
    "learning",
    "Q-values, rewards and losses in training",
    "The means over the seeds and the last tenth of the steps, exploration included. The presets' units differ.",
    labels=("preset",),
    brief=("variant", "steps", *_CURVES),
    columns={
        "steps": Metric("Steps", "{:,.0f}"),
        "max_q": Metric("Highest Q", "{:.3f}"),
        "reward": Metric("Reward", "{:.4f}"),
        "loss": Metric("Loss", "{:.3f}"),
    },
)
IN_SAMPLE = Table(
    "training",
    "On the training span",
    "The models learned from these dates, which flatters them. They learn no more while they trade here.",
    labels=("agent",),
    brief=("symbol", *TRADING),
    curves_by=(),
)
AGENTS = Table(
    "agents",
    "The default and the baselines, on the test span",
    "GGR picks as many pairs as the default may hold. The source's baselines trade the paper's pair: GGR again, and "
    "chance, whose return is the mean of its draws.",
    labels=("agent",),
    brief=("symbol", *TRADING),
    curves_by=(),
)
LEARNERS = Table(
    "variants",
    "The four variants, on the test span",
    "A single pair is selected on the training span, and a book as it trades.",
    labels=("preset", "variant"),
    brief=("symbol", *TRADING[:3]),
    curves_by=("preset",),
)


def runs(context: StudyContext) -> Iterator[Experiment]:
    split = context.split
    assert split.first and split.train_to and split.test_from and split.last
    training, test = (split.first, split.train_to), (split.test_from, split.last)
    yield from (CANDIDATES.run(preset, work=partial(_candidates, context, preset)) for preset in PRESETS)
    for name, span in {"training": training, "test": test}.items():
        yield UNIT_ROOTS.run(name, work=partial(_unit_roots, context, span))
    yield from (LEARNING.run(preset, work=partial(_learning, context, preset)) for preset in PRESETS)

    for table, span in ((IN_SAMPLE, training), (AGENTS, test)):
        yield table.run("default", work=partial(_learner, context, "default", None, span))
        yield table.run("ggr", work=partial(_matched_ggr, context, span))
        yield table.run("ggr, one pair", work=partial(_ggr_on_the_pair, context, span))
        yield table.run("random", work=partial(_random_trading, context, span))
        yield table.run("hold", work=partial(_hold, context, span))
    for variant in VARIANTS:
        work = partial(_learner, context, "paper", variant, training, learn_daily=False)
        yield IN_SAMPLE.run(f"paper {variant}", work=work)
    for preset, variant in product(PRESETS, VARIANTS):
        yield LEARNERS.run(preset, variant, work=partial(_learner, context, preset, variant, test))
    yield context.verdict(_effort(context))


def _effort(context: StudyContext) -> Settings:
    return context.sized({"rounds": 4}, {})


def _name(preset: str, variant: str | None) -> str:
    return f"{preset}-{variant}" if variant else preset


def _model(context: StudyContext, preset: str, variant: str | None) -> Model:
    """Train or load the model of a preset as one of the VARIANTS, or with None as the preset stands."""
    settings = {**PAPER, **({"macro": ()} if context.lacks_series else {})} if preset == "paper" else {}
    if variant:
        settings |= {switch: switch == VARIANTS[variant] for switch in VARIANTS.values() if switch}
    return context.train(_name(preset, variant), settings, _effort(context))


def _selection(context: StudyContext, preset: str) -> dict[str, Any]:
    """Return the facts of one of the preset's models. All of them select alike."""
    return _model(context, preset, "DQN").manifest.facts


def _legs(facts: dict[str, Any]) -> list[str]:
    return [facts["pair"]["a"], facts["pair"]["b"]] if facts.get("pair") else []


def _candidates(context: StudyContext, preset: str) -> ExperimentResult:
    facts = _selection(context, preset)
    return ExperimentResult(rows=facts["candidates"], notes=[f"Considered by {preset}: {facts['considered']:,}."])


def _unit_roots(context: StudyContext, span: Span) -> ExperimentResult:
    facts, panel = _selection(context, "paper"), context.history.panel()
    named = {f"/{candidate['pair']}/" for candidate in facts["candidates"]}
    symbols = [symbol for symbol in facts["symbols"] if any(f"/{symbol}/" in pair for pair in named)]
    rows, results = panel.rows(*span), []
    closes = panel.only(symbols).bars["mark"][rows.start : rows.stop : math.ceil(len(rows) / _ADF_POINTS)]
    for symbol, prices in zip(symbols, closes.T, strict=True):
        prices = prices[np.isfinite(prices)]
        if len(np.unique(prices)) >= _FEWEST_PRICES:
            price, change = (cast(ADFullerResult, adfuller(x, result_object=True)) for x in (prices, np.diff(prices)))
            row = {"symbol": symbol, "price": price.statistic, "price_p": price.pvalue}
            results.append(row | {"change": change.statistic, "change_p": change.pvalue, **price.critical_values})
    return ExperimentResult(rows=results)


def _learning(context: StudyContext, preset: str) -> ExperimentResult:
    trained = [variant for variant in VARIANTS if _model(context, preset, variant).manifest.steps]
    trainings = {variant: context.curves(_name(preset, variant)).drop(columns="return") for variant in trained}
    rows = []
    for variant, curves in trainings.items():
        steps = int(curves["step"].to_numpy().max())
        last_tenth = curves[curves["step"] > 0.9 * steps]
        rows.append({"variant": variant, "steps": steps} | {key: last_tenth[key].mean() for key in _CURVES})
    result = ExperimentResult(rows=rows)
    return result.with_picture(f"Training {preset}", trainings_chart(trainings)) if trainings else result


def _learner(context: StudyContext, preset: str, variant: str | None, span: Span, **params: Any) -> ExperimentResult:
    model = _model(context, preset, variant)
    facts = model.manifest.facts
    traded = "a book" if facts.get("learned_from") else "/".join(_legs(facts)) or _NO_PAIR
    return ExperimentResult.of(context.test(model, span, params=params), symbol=traded)


def _matched_ggr(context: StudyContext, span: Span) -> ExperimentResult:
    panel, default = context.history.panel(), make_agent("pairs", {}, _model(context, "default", None))
    params = default.baseline_params("ggr", panel[: panel.rows(*span).start + 1])
    return ExperimentResult.of(context.test("ggr", span, params=params), symbol="a book" if params else "the closest")


def _ggr_on_the_pair(context: StudyContext, span: Span) -> ExperimentResult:
    if not (legs := _legs(_selection(context, "paper"))):
        return ExperimentResult(rows=[{"symbol": _NO_PAIR}])
    return ExperimentResult.of(context.only(legs).test("ggr", span), symbol="/".join(legs))


def _random_trading(context: StudyContext, span: Span) -> ExperimentResult:
    if not (legs := _legs(_selection(context, "paper"))):
        return ExperimentResult(rows=[{"symbol": _NO_PAIR}])
    pair = context.only(legs)
    backtests = [pair.test("random", span, params={"pair_shares": 100, "seed": seed}) for seed in range(_DRAWS)]
    draws = pd.DataFrame(vars(backtest.result.performance) for backtest in backtests)
    means = {key: draws[key].mean() for key in ("total_return", "sharpe", "max_drawdown", "turnover", "fills")}
    return ExperimentResult(rows=[{"symbol": "/".join(legs)} | means | spread(draws, "total_return", "sharpe")])


def _hold(context: StudyContext, span: Span) -> ExperimentResult:
    return ExperimentResult.held(context.test("hold", span))


STUDY = Study("Pairs trading by four DQN variants", 0.15, runs)
