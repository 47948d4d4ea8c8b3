"""The study of the ISTG agent: its paper's variants on each stock alone and as a portfolio, year by year."""

import math
from collections.abc import Iterator
from datetime import date
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from paperdesk import research
from paperdesk.evaluation.per_symbol import PerSymbolMetrics
from paperdesk.evaluation.run_summary import Returns
from paperdesk.learning.model import Model
from paperdesk.metrics.returns import period_returns

from .framework import TRADING, Experiment, ExperimentResult, Settings, Study, StudyContext, Table

VARIANTS = ("ev_tq", "ev_tqh", "ev_mq")
_CUT_OFF = -0.1  # the return at which the paper ends an account
_MAIN_YEARS = 3
_QUICK_STOCKS = 40
Span = tuple[date, date]

PORTFOLIO = Table(
    "portfolio",
    "One portfolio",
    f"Each span starts afresh, in cash. A quick study trains on every stock, and tests on {_QUICK_STOCKS} at most.",
    labels=("agent", "span"),
    brief=TRADING,
    curves_by=("span",),
)
ALONE = Table(
    "alone",
    "Each stock alone",
    "The mean ± the deviation over the stocks. The source also ends an account once it has lost 10%.",
    labels=("agent", "span"),
    brief=("stock_return_mean", "cut_off_return", "held_total_return"),
    curves_by=("span",),
)


def runs(context: StudyContext) -> Iterator[Experiment]:
    symbols = context.history.panel().symbols
    spans = _spans(context)
    stride = math.ceil(len(symbols) / _QUICK_STOCKS)
    sample = context.sized(context.only(symbols[::stride]), context)
    for name, span in product(("default", "ev_tq", "hold"), spans):
        yield PORTFOLIO.run(name, span, work=partial(_portfolio, context, sample, name, spans[span]))
    for name, span in product(("default", *VARIANTS, "ev_hold"), spans):
        yield ALONE.run(name, span, work=partial(_each_stock_alone, context, sample, name, spans[span]))
    yield context.verdict(_effort(context))


def _effort(context: StudyContext) -> Settings:
    return context.sized({"rounds": 5, "validation_stocks": 128}, {})


def _spans(context: StudyContext) -> dict[str, Span]:
    """Return first and last dates by name, for the test's first 3 years and each year (if quick, first and last)."""
    first, last = context.split.test_from, context.split.last
    assert first and last
    years = range(first.year, last.year + 1)
    single_years = context.sized((years[0], years[-1]), years)
    ends = [(years[0], years[:_MAIN_YEARS][-1]), *((year, year) for year in single_years)]
    return {
        f"{start}-{end}" if start < end else str(start): (max(first, date(start, 1, 1)), min(last, date(end, 12, 31)))
        for start, end in ends
    }


def _model_or_name(context: StudyContext, name: str) -> Model | str:
    if name not in VARIANTS:
        return context.train(name, {}, _effort(context)) if name == "default" else name
    effort = context.sized({"rounds": 1, "updates": 1, "warm_up": 100, "epsilon_steps": 1_000, "target_every": 200}, {})
    return context.train(name, {"preset": name, "macro": not context.lacks_series}, effort, costly=True)


def _portfolio(context: StudyContext, sample: StudyContext, name: str, span: Span) -> ExperimentResult:
    model_or_name = _model_or_name(context, name)
    backtest = sample.test(model_or_name, span)
    return ExperimentResult.held(backtest) if isinstance(model_or_name, str) else ExperimentResult.of(backtest)


def _each_stock_alone(context: StudyContext, sample: StudyContext, name: str, span: Span) -> ExperimentResult:
    model_or_name = _model_or_name(context, name)
    agent, model = (model_or_name, None) if isinstance(model_or_name, str) else (context.agent, model_or_name)
    result = research.replay_each(agent, sample.history, *span, model=model)
    returns = result.own.returns
    times = result.panel.clock["time"].astype("datetime64[s]")
    lost = returns < _CUT_OFF
    ends = np.where(lost.any(axis=0), lost.argmax(axis=0), -1)
    row = {
        "stocks": len(ends),
        "stock_return_mean": returns[-1].mean(),
        "stock_return_std": returns[-1].std(),
        "cut_off_return": returns[ends, np.arange(len(ends))].mean(),
        **{key: result.own.figures[key].mean() for key in ("sharpe", "max_drawdown", "fills")},
        "held_total_return": result.held.returns[-1].mean(),
    }

    def mean_of(accounts: PerSymbolMetrics) -> Returns:
        return Returns.of(period_returns(pd.Series(1 + accounts.returns.mean(axis=1), times), 1.0))

    return ExperimentResult(rows=[row], returns={"own": mean_of(result.own), "held": mean_of(result.held)})


STUDY = Study("ISTG's variants and years", 0.3, runs)
