"""The study of the factors agent: 16 pairings of search and encoder, sweeps of their settings, and baselines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from paperdesk import Panel
from paperdesk.factor_sheet.evaluator import FactorEvaluator
from paperdesk.learning.model import Model
from paperdesk.market.sizes import SIZE_FIELDS
from paperdesk.metrics.performance import Metric
from paperdesk.reporting.charts import LEGEND

from ..factors.params import FactorsParams
from ..factors.scoring import pool_figures
from .framework import PAPER, Experiment, ExperimentResult, Settings, Study, StudyContext, Table, spread
from .report import pivot_heat_map

SEARCHES, ENCODERS = ("trpo", "ppo", "a2c", "sac"), ("lstm", "gru", "transformer", "linear")
# The source counts a rollout and a batch in tokens, of which a formula has about 16.
SWEEPS = {"learning_rate": (0.0003, 0.0005, 0.0007, 0.001, 0.003), "rollout": (64, 128, 256), "batch": (4, 8, 16)}
# The brief search is guided, since without that so few tokens would finish too few formulas to fill a pool.
_BRIEF_SEARCH = {"steps": 8_000, "guided": True, "rollout": 32, "population": 100, "stride": 10, "width": 32}
_BEST_FORMULAS = 5

_FIGURES = ("tried", "validation_rank_ic", "rank_ic", "icir", "excess")
_TOP_DECILE = {"sharpe": "decile_sharpe", "max_drawdown": "decile_drawdown", "turnover": "decile_turnover"}
_COLUMNS = {
    "tried": Metric("Formulas", "{:,.0f}"),
    "validation_rank_ic": Metric("Validation", "{:.1%}"),
    "mined_rank_ic": Metric("Before the test", "{:.1%}"),
    "rank_ic_mean": Metric("Seeds' rank IC", "{:.1%}"),
    "icir_mean": Metric("Seeds' ICIR", "{:.2f}"),
    "excess": Metric("Excess", "{:+,.1%}"),
    "long_short": Metric("Long-short", "{:+,.1%}"),
    "decile_sharpe": Metric("Its Sharpe", "{:.2f}"),
    "decile_drawdown": Metric("Its drawdown", "{:.1%}"),
    "decile_turnover": Metric("Its turnover", "{:.0%}"),
    "liquidity": Metric("Like traded value", "{:.2f}"),
}
_table = partial(Table, brief=_FIGURES, columns=_COLUMNS)


def _by_pool_size(frame: pd.DataFrame) -> go.Figure:
    columns = {"validation_rank_ic": "validation", "rank_ic": "test"}
    lines = [go.Scatter(x=frame["pool"], y=frame[key], name=name) for key, name in columns.items() if key in frame]
    axes = {"xaxis": {"title": "Pool", "type": "category"}, "yaxis": {"title": "Rank IC", "tickformat": ".1%"}}
    return go.Figure(lines).update_layout(axes, height=320, legend=LEGEND)


RANKERS = _table(
    "rankers",
    "The default, the source's best and XGBoost",
    "ICs are with 20-day returns. Excess is the top decile's a year, before costs, and its turnover is a month's. "
    "The returns are the agent's. XGBoost reads 60 days of raw bars, as in the source.",
    labels=("ranker",),
    brief=("tried", "rank_ic", "icir", "annual_return", "held_annual_return"),
    curves_by=(),
)
STYLES = _table(
    "styles",
    "One-line factors",
    "A mined pool has to beat these. Each has the sign of its formula.",
    labels=(),
    brief=("style", "rank_ic", "icir"),
)
PAIRINGS = _table(
    "pairings",
    "The 16 pairings",
    "With the paper preset. Choose among them by the rank IC in validation, never by the test's.",
    labels=("search", "encoder"),
    chart=partial(pivot_heat_map, across="encoder", down="search", value="rank_ic", pattern=".1%"),
)
MEANS = _table(
    "means",
    "Means by algorithm and by encoder",
    "Each is over four of the pairings.",
    labels=(),
    brief=("of", *_FIGURES[1:], "decile_sharpe"),
)
TRANSFER = _table(
    "transfer",
    "The pairings on the whole market",
    "Each pool was mined on the universe, and is scored here on every stock of the data.",
    labels=("search", "encoder"),
    brief=(*_FIGURES[2:], "decile_sharpe"),
)
BASELINES = _table(
    "baselines", "Searches that learn no policy", "With the pairings' settings, and as many tokens.", labels=("search",)
)
SINGLES = _table(
    "singles",
    "The best single factors",
    "Those of each pool with the largest rank IC before the test, turned round if that was negative.",
    labels=("search",),
    brief=("place", "mined_rank_ic", "rank_ic", "icir"),
)
POOLS = _table("pools", "Pool sizes", "By TRPO with an LSTM.", labels=("pool",), chart=_by_pool_size)
SETTINGS = _table(
    "sweeps",
    "Learning rate, rollout and batch",
    "By TRPO with an LSTM, with one setting changed at a time. A rollout and a batch count formulas.",
    labels=("setting", "level"),
    brief=_FIGURES[1:],
)


@dataclass(frozen=True)
class _Pools:
    """Mines pools with the paper preset, and scores them."""

    context: StudyContext

    @cached_property
    def on_test(self) -> FactorEvaluator:
        return _test_evaluator(self.context)

    @cached_property
    def on_whole_market(self) -> FactorEvaluator:
        return _test_evaluator(replace(self.context, history=replace(self.context.history, universe=None)))

    @cached_property
    def before_test(self) -> FactorEvaluator:
        panel, split = _scored_panel(self.context), self.context.split
        rows = panel.rows(split.first, split.train_to)
        return FactorEvaluator(panel[: rows.stop], rows)

    def mined(self, search: str = "trpo", encoder: str = "lstm", pool: int = 20, **others: float) -> Model:
        effort = self.context.sized(_BRIEF_SEARCH, {})
        usual = FactorsParams.presets["paper"] | effort | dict(self.context.params)
        changes = {key: value for key, value in others.items() if value != usual[key]}
        name = "-".join([search, encoder, str(pool), *(f"{key}-{value}" for key, value in changes.items())])
        variant = {**PAPER, "search": search, "encoder": encoder, "pool": pool, **changes}
        return self.context.train(name, variant, effort, costly=True)

    def scored(self, **variant: Any) -> ExperimentResult:
        return ExperimentResult(rows=[_score(self.on_test, self.mined(**variant))])

    def transferred(self, **variant: Any) -> ExperimentResult:
        return ExperimentResult(rows=[_score(self.on_whole_market, self.mined(**variant))])

    def traded(self, model: Model) -> ExperimentResult:
        return ExperimentResult.of(self.context.test(model), **_score(self.on_test, model))

    def styles(self) -> ExperimentResult:
        return ExperimentResult(rows=[{"style": style.name, **_ics(style.headline)} for style in self.on_test.styles])

    def best_formulas(self, search: str) -> ExperimentResult:
        model = self.mined(search)
        before, after = (pool_figures(span, model)["members"] for span in (self.before_test, self.on_test))
        known = [pair for pair in zip(before, after, strict=True) if np.isfinite(pair[0]["rank_ic"])]
        best = sorted(known, key=lambda pair: -abs(pair[0]["rank_ic"]))[:_BEST_FORMULAS]
        rows = [
            {"place": place, "formula": mined["formula"], "mined_rank_ic": abs(mined["rank_ic"])}
            | {key: np.sign(mined["rank_ic"]) * tested[key] for key in ("rank_ic", "icir")}
            for place, (mined, tested) in enumerate(best, start=1)
        ]
        return ExperimentResult(rows=rows)


def runs(context: StudyContext) -> Iterator[Experiment]:
    effort, pools = context.sized({"steps": 10_000}, {}), _Pools(context)
    yield RANKERS.run("default", work=lambda: pools.traded(context.train("default", {}, effort)))
    yield RANKERS.run("paper", work=lambda: pools.traded(pools.mined()))
    yield RANKERS.run("trees", work=lambda: pools.traded(pools.mined("trees")))
    yield STYLES.run(work=pools.styles)
    variants = [{"search": search, "encoder": encoder} for search, encoder in product(SEARCHES, ENCODERS)]
    pairings = [PAIRINGS.run(*each.values(), work=partial(pools.scored, **each)) for each in variants]
    yield from pairings
    yield MEANS.run(work=partial(_means, context, pairings))
    if context.history.universe:
        yield from (TRANSFER.run(*each.values(), work=partial(pools.transferred, **each)) for each in variants)
    for search in ("random", "genetic"):
        yield BASELINES.run(search, work=partial(pools.scored, search=search))
    for search in ("trpo", "genetic"):
        yield SINGLES.run(search, work=partial(pools.best_formulas, search))
    for pool in (10, 20, 50, 100, 200):
        yield POOLS.run(pool, work=partial(pools.scored, pool=pool))
    for setting, levels in SWEEPS.items():
        for level in context.sized((levels[0], levels[-1]), levels):
            yield SETTINGS.run(setting, f"{level:g}", work=partial(pools.scored, **{setting: level}))
    yield context.verdict(effort)


def _scored_panel(context: StudyContext) -> Panel:
    """Return the panel with any market caps and share counts, which mined formulas and the size factor may read."""
    return context.history.panel(optional_fields=SIZE_FIELDS)


def _test_evaluator(context: StudyContext) -> FactorEvaluator:
    panel = _scored_panel(context)
    return FactorEvaluator(panel, panel.rows(context.split.test_from, context.split.last))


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
        "excess": pool["excess"],
        **{column: pool[key] for key, column in _TOP_DECILE.items()},
        "long_short": pool["long_short"],
        "liquidity": pool["styles"].get("liquidity", {}).get("correlation"),
    }


def _means(context: StudyContext, pairings: Sequence[Experiment]) -> ExperimentResult:
    table = pd.DataFrame(run.labels | context.store.finish(run).rows[0] for run in pairings)
    figures = [*_FIGURES[1:], *_TOP_DECILE.values()]
    table = table.astype(dict.fromkeys(figures, float))
    means = [pd.DataFrame(table.groupby(label, sort=False)[figures].mean()) for label in PAIRINGS.labels]
    return ExperimentResult(rows=pd.concat(means).reset_index(names="of").to_dict("records"))


STUDY = Study("Mining factors by reinforcement learning", 1 / 3, runs)
