"""The source's variants on each stock alone, and the portfolios, year by year."""

from collections.abc import Callable, Iterator
from datetime import date
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from paperdesk import api
from paperdesk.evaluation.fold_results import Returns
from paperdesk.evaluation.per_symbol import Accounts
from paperdesk.learning.model import Model
from paperdesk.metrics.returns import period_returns

from .context import Settings, StudyContext
from .plan import TRADING, Experiment, ExperimentResult, Study, Table

VARIANTS = ("ev_tq", "ev_tqh", "ev_mq")
_CUT_OFF, _MAIN_YEARS, _QUICK_STOCKS = -0.1, 3, 40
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


def runs(lab: StudyContext) -> Iterator[Experiment]:
    symbols, spans = lab.history.panel().symbols, _spans(lab)
    sample = lab.sized(lab.only(symbols[:: -(-len(symbols) // _QUICK_STOCKS)]), lab)
    for name, span in product(("default", "ev_tq", "hold"), spans):
        yield PORTFOLIO.run(name, span, work=partial(_portfolio, sample, partial(_subject, lab, name), spans[span]))
    for name, span in product(("default", *VARIANTS, "ev_hold"), spans):
        yield ALONE.run(name, span, work=partial(_alone, sample, partial(_subject, lab, name), spans[span]))
    yield lab.verdict(_effort(lab))


def _effort(lab: StudyContext) -> Settings:
    return lab.sized({"rounds": 5, "validation_stocks": 128}, {})


def _spans(lab: StudyContext) -> dict[str, Span]:
    """The source's main test is three years long. A quick study adds only the first year and the last."""
    first, last = lab.split.test_from, lab.split.last
    assert first and last
    years = range(first.year, last.year + 1)
    ends = [(years[0], years[:_MAIN_YEARS][-1]), *((year, year) for year in lab.sized((years[0], years[-1]), years))]
    return {
        f"{start}-{end}" if start < end else str(start): (max(first, date(start, 1, 1)), min(last, date(end, 12, 31)))
        for start, end in ends
    }


def _subject(lab: StudyContext, name: str) -> Model | str:
    if name not in VARIANTS:
        return lab.train(name, {}, _effort(lab)) if name == "default" else name
    effort = lab.sized({"rounds": 1, "updates": 1, "warm_up": 100, "epsilon_steps": 1_000, "target_every": 200}, {})
    return lab.train(name, {"preset": name, "macro": not lab.lacks_series}, effort, costly=True)


def _portfolio(lab: StudyContext, find: Callable[[], Model | str], span: Span) -> ExperimentResult:
    trial = lab.test(subject := find(), span)
    return ExperimentResult.held(trial) if isinstance(subject, str) else ExperimentResult.of(trial)


def _alone(lab: StudyContext, find: Callable[[], Model | str], span: Span) -> ExperimentResult:
    agent, model = (subject, None) if isinstance(subject := find(), str) else (lab.agent, subject)
    each = api.replay_each(agent, lab.history, *span, model=model)
    returns, times = each.own.returns, each.panel.clock["time"].astype("datetime64[s]")
    lost = returns < _CUT_OFF
    ends = np.where(lost.any(axis=0), lost.argmax(axis=0), -1)
    row = {
        "stocks": len(ends),
        "stock_return_mean": returns[-1].mean(),
        "stock_return_std": returns[-1].std(),
        "cut_off_return": returns[ends, np.arange(len(ends))].mean(),
        **{key: each.own.figures[key].mean() for key in ("sharpe", "max_drawdown", "fills")},
        "held_total_return": each.held.returns[-1].mean(),
    }

    def mean_of(side: Accounts) -> Returns:
        return Returns.of(period_returns(pd.Series(1 + side.returns.mean(axis=1), times), 1.0))

    return ExperimentResult(rows=[row], returns={"own": mean_of(each.own), "held": mean_of(each.held)})


STUDY = Study("ISTG's variants and years", 0.3, runs)
