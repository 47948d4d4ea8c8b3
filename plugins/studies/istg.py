"""The study of the ISTG agent: its paper's variants on each stock alone and as a portfolio, year by year."""

import math
import shutil
from collections.abc import Iterator, Sequence
from datetime import date
from functools import partial
from itertools import product

import pandas as pd

from paperdesk import research
from paperdesk.evaluation.per_symbol import PerSymbolMetrics, PerSymbolResult
from paperdesk.evaluation.run_summary import Returns
from paperdesk.learning.checkpoint import CHECKPOINT
from paperdesk.learning.model import Model
from paperdesk.metrics.performance import Metric
from paperdesk.metrics.returns import period_returns
from paperdesk.reporting.result_charts import spread_chart, trainings_chart

from .framework import TRADING, Experiment, ExperimentResult, Settings, Study, StudyContext, Table

VARIANTS = ("ev_tq", "ev_tqh", "ev_mq")
_MAIN_YEARS = 3
_QUICK_STOCKS = 40
_QUICK_PAPER = {"rounds": 1, "updates": 1, "warm_up": 100, "epsilon_steps": 1_000, "target_every": 200}
_OVER_STOCKS = {"stocks": Metric("Stocks", "{:,.0f}"), "stock_return_mean": Metric("Return", "{:+,.1%}")}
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
    "The mean ± the deviation over the stocks.",
    labels=("agent", "span"),
    brief=("stock_return_mean", "max_drawdown", "held_total_return"),
    curves_by=("span",),
    columns=_OVER_STOCKS,
)
EPISODES = Table(
    "episodes",
    "How long ev_tq trains",
    "Each model goes on from the one before, to the end of the round in which it has played so many episodes.",
    labels=("episodes",),
    brief=("played", "stock_return_mean", "max_drawdown", "held_total_return"),
    columns=_OVER_STOCKS | {"played": Metric("Played", "{:,.0f}")},
)


def runs(context: StudyContext) -> Iterator[Experiment]:
    symbols = context.history.panel().symbols
    spans = _spans(context)
    stride = math.ceil(len(symbols) / _QUICK_STOCKS)
    sample = context.sized(context.only(symbols[::stride]), context)
    for name, span in product(("default", "ev_tq", "hold"), spans):
        yield PORTFOLIO.run(name, span, work=partial(_portfolio, context, sample, name, spans[span]))
    main_span = next(iter(spans))
    for name, span in product(("default", *VARIANTS, "ev_hold"), spans):
        title = f"{name} on each stock, {span}" if span == main_span else ""
        yield ALONE.run(name, span, work=partial(_each_stock_alone, context, sample, name, spans[span], title))
    lengths = context.sized((40, 400), (1_000, 2_000, 5_000, 10_000))
    for count, episodes in enumerate(lengths, 1):
        work = partial(_after_episodes, context, sample, lengths[:count], spans[main_span], episodes == lengths[-1])
        yield EPISODES.run(episodes, work=work)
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
    return _paper_model(context, name, {"preset": name})


def _paper_model(context: StudyContext, name: str, variant: Settings) -> Model:
    variant = {**variant, "macro": not context.lacks_series}
    return context.train(name, variant, context.sized(_QUICK_PAPER, {}), costly=True)


def _trained_for(context: StudyContext, lengths: Sequence[int]) -> Model:
    """Return ev_tq after the last of these numbers of episodes, trained on from the model of the one before."""
    *shorter, episodes = lengths
    folder = context.store.model(_episodes_name(episodes))
    if shorter and not folder.exists():
        _trained_for(context, shorter)
        folder.mkdir()
        shutil.copy(context.store.model(_episodes_name(shorter[-1])) / CHECKPOINT, folder)
    # As in the source, no validation ends the training early or chooses an earlier round.
    variant = {"preset": "ev_tq", "episodes": episodes, "validation_share": 0, "patience": 10_000}
    return _paper_model(context, folder.name, variant)


def _episodes_name(episodes: int) -> str:
    return f"ev_tq-{episodes}"


def _after_episodes(
    context: StudyContext, sample: StudyContext, lengths: Sequence[int], span: Span, has_picture: bool
) -> ExperimentResult:
    model = _trained_for(context, lengths)
    each = research.replay_each(context.agent, sample.history, *span, model=model)
    result = ExperimentResult(rows=[{"played": model.manifest.facts["episodes"]} | _over_stocks(each)])
    if not has_picture:
        return result
    longest_first = {f"{count:,} episodes": context.curves(_episodes_name(count)) for count in reversed(lengths)}
    return result.with_picture("The training curves of ev_tq", trainings_chart(longest_first))


def _portfolio(context: StudyContext, sample: StudyContext, name: str, span: Span) -> ExperimentResult:
    model_or_name = _model_or_name(context, name)
    backtest = sample.test(model_or_name, span)
    return ExperimentResult.held(backtest) if isinstance(model_or_name, str) else ExperimentResult.of(backtest)


def _each_stock_alone(
    context: StudyContext, sample: StudyContext, name: str, span: Span, picture_title: str
) -> ExperimentResult:
    """Trade each stock alone. With a `picture_title`, also draw the spread of their returns and drawdowns."""
    model_or_name = _model_or_name(context, name)
    agent, model = (model_or_name, None) if isinstance(model_or_name, str) else (context.agent, model_or_name)
    each = research.replay_each(agent, sample.history, *span, model=model)
    times = each.panel.clock["time"].astype("datetime64[s]")

    def mean_of(accounts: PerSymbolMetrics) -> Returns:
        return Returns.of(period_returns(pd.Series(1 + accounts.returns.mean(axis=1), times), 1.0))

    result = ExperimentResult(rows=[_over_stocks(each)], returns={"own": mean_of(each.own), "held": mean_of(each.held)})
    return result.with_picture(picture_title, spread_chart(each)) if picture_title else result


def _over_stocks(each: PerSymbolResult) -> dict[str, float]:
    returns = each.own.returns[-1]
    return {
        "stocks": len(returns),
        "stock_return_mean": returns.mean(),
        "stock_return_std": returns.std(),
        **{key: float(each.own.figures[key].to_numpy().mean()) for key in ("sharpe", "max_drawdown", "fills")},
        "held_total_return": each.held.returns[-1].mean(),
    }


STUDY = Study("ISTG's variants and years", 0.3, runs)
