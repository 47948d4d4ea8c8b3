"""The study of the factors agent: 16 pairings of search and encoder, pool sizes, and baseline searches."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from paperdesk.factor_sheet.evaluator import FactorEvaluator
from paperdesk.learning.model import Model
from paperdesk.reporting.charts import LEGEND

from ..factors.scoring import pool_figures
from .framework import PAPER, Experiment, ExperimentResult, Settings, Study, StudyContext, Table, spread
from .report import pivot_heat_map

SEARCHES, ENCODERS = ("trpo", "ppo", "a2c", "sac"), ("lstm", "gru", "transformer", "linear")
# The brief search is guided, since without that so few tokens would finish too few formulas to fill a pool.
_BRIEF_SEARCH = {"steps": 8_000, "guided": True, "rollout": 32, "population": 100, "stride": 10, "width": 32}
_FIGURES = ("tried", "validation_rank_ic", "rank_ic", "icir", "excess")


def _by_pool_size(frame: pd.DataFrame) -> go.Figure:
    columns = {"validation_rank_ic": "validation", "rank_ic": "test"}
    lines = [go.Scatter(x=frame["pool"], y=frame[key], name=name) for key, name in columns.items() if key in frame]
    axes = {"xaxis": {"title": "Pool", "type": "category"}, "yaxis": {"title": "Rank IC", "tickformat": ".1%"}}
    return go.Figure(lines).update_layout(axes, height=320, legend=LEGEND)


RANKERS = Table(
    "rankers",
    "The default, the source's best and XGBoost",
    "ICs are with 20-day returns. Excess is the top decile's a year, before costs, and the returns are the agent's.",
    labels=("ranker",),
    brief=("tried", "rank_ic", "icir", "annual_return", "held_annual_return"),
    curves_by=(),
)
STYLES = Table(
    "styles",
    "One-line factors",
    "A mined pool has to beat these. Each has the sign of its formula.",
    labels=(),
    brief=("style", "rank_ic", "icir"),
)
PAIRINGS = Table(
    "pairings",
    "The 16 pairings",
    "With the paper preset. Choose among them by the rank IC in validation, never by the test's.",
    labels=("search", "encoder"),
    brief=_FIGURES,
    chart=partial(pivot_heat_map, across="encoder", down="search", value="rank_ic", pattern=".1%"),
)
BASELINES = Table(
    "baselines",
    "Searches that learn no policy",
    "With the pairings' settings, and as many tokens.",
    labels=("search",),
    brief=_FIGURES,
)
POOLS = Table("pools", "Pool sizes", "By TRPO with an LSTM.", labels=("pool",), brief=_FIGURES, chart=_by_pool_size)


def runs(context: StudyContext) -> Iterator[Experiment]:
    effort = context.sized({"steps": 10_000}, {})
    paper_effort = context.sized(_BRIEF_SEARCH, {})

    @cache
    def evaluator() -> FactorEvaluator:
        panel = context.history.panel()
        return FactorEvaluator(panel, panel.rows(context.split.test_from, context.split.last))

    def paper(search: str = "trpo", encoder: str = "lstm", pool: int = 20) -> Model:
        variant = {**PAPER, "search": search, "encoder": encoder, "pool": pool}
        return context.train(f"{search}-{encoder}-{pool}", variant, paper_effort, costly=True)

    def scored(**variant: Any) -> ExperimentResult:
        return ExperimentResult(rows=[_score(evaluator(), paper(**variant))])

    def traded(model: Model) -> ExperimentResult:
        return ExperimentResult.of(context.test(model), **_score(evaluator(), model))

    def styles() -> ExperimentResult:
        return ExperimentResult(rows=[{"style": style.name, **_ics(style.headline)} for style in evaluator().styles])

    yield RANKERS.run("default", work=lambda: traded(context.train("default", {}, effort)))
    yield RANKERS.run("paper", work=lambda: traded(paper()))
    yield RANKERS.run("trees", work=lambda: traded(context.train("trees", {"search": "trees"}, effort, costly=True)))
    yield STYLES.run(work=styles)
    for search, encoder in product(SEARCHES, ENCODERS):
        yield PAIRINGS.run(search, encoder, work=partial(scored, search=search, encoder=encoder))
    for search in ("random", "genetic"):
        yield BASELINES.run(search, work=partial(scored, search=search))
    for pool in (10, 20, 50, 100, 200):
        yield POOLS.run(pool, work=partial(scored, pool=pool))
    yield context.verdict(effort)


def _ics(figures: Settings) -> dict[str, Any]:
    return {key: figures[key] for key in ("rank_ic", "icir", "coverage")}


def _score(evaluator: FactorEvaluator, model: Model) -> dict[str, Any]:
    pool = pool_figures(evaluator, model)
    validation = model.manifest.metrics.get("validation rank IC, %")
    return {
        "tried": pool["tried"] or None,
        "validation_rank_ic": validation and np.mean(validation) / 100,
        **_ics(pool),
        **spread(pd.DataFrame(pool["seeds"].values()), "rank_ic", "icir"),
        **{key: pool[key] for key in ("excess", "long_short")},
        "liquidity": pool["styles"].get("liquidity", {}).get("correlation"),
    }


STUDY = Study("Mining factors by reinforcement learning", 1 / 3, runs)
