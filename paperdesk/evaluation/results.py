"""The result of a walk-forward evaluation: its significance tests, its tables, and its verdict in words."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import pandas as pd

from ..market.checks.hindsight import Hindsight
from ..market.panel import Panel
from ..market.times import day_date
from ..market.venues import VENUES
from ..metrics.performance import COMPACT_METRICS, METRICS
from ..metrics.returns import daily_returns, drawdown_of, sharpe_of, total_of
from ..metrics.significance import deflated_sharpe, reality_check, sharpe_interval, strictest_p_value, superior_ability
from .agent_spec import AgentSpec
from .backtest import describe_defects, describe_seeds, describe_symbols
from .folds import Fold, FoldResult
from .run_summary import RunSummary
from .trial_log import OtherTrials

MARKET = "buy and hold"
TABLE_METRICS = {key: METRICS[key] for key in ("total_return", "sharpe", "max_drawdown", "edge", "fills")}
TABLE_METRICS["max_drawdown"] = COMPACT_METRICS["max_drawdown"]
LEVEL = 0.05  # a p-value below this gives the verdict "skill"
Verdict = Literal["skill", "no evidence", "too little data"]


@dataclass(frozen=True)
class SignificanceTests:
    """The tests of whether an agent's edge is more than luck, allowing for the other trials on the same data."""

    trials: int  # this one included
    market_share: float  # the mean multiple of the market's returns that was subtracted to give the edge
    edge: float  # the mean edge a year, not compounded
    edge_sharpe: float
    spa: float
    reality_check: float
    deflated_sharpe: float
    p_value: float

    @classmethod
    def of(cls, result: FoldResult, others: OtherTrials, periods_a_year: float) -> Self:
        edge, share = result.edge
        spa = superior_ability(edge, others.edges)
        worse = [rival for rival in others.edges if rival.reindex(edge.index).sum() <= edge.sum()]
        # White's test is of the best trial. If that is another one, the test is repeated without the better trials.
        rival_sets = [others.edges] if len(worse) == len(others.edges) else [others.edges, worse]
        return cls(
            trials=others.count + 1,
            market_share=share,
            edge=float(edge.to_numpy().mean() * periods_a_year),
            edge_sharpe=sharpe_of(edge, periods_a_year),
            spa=spa,
            reality_check=max(reality_check(edge, rivals) for rivals in rival_sets),
            deflated_sharpe=deflated_sharpe(edge, others.count + 1),
            p_value=1.0 if result.own.ruined else strictest_p_value(edge, spa),
        )

    @property
    def verdict(self) -> Verdict:
        return "skill" if self.p_value < LEVEL else "no evidence"


@dataclass(frozen=True)
class Evaluation:
    """An agent's results over all walk-forward folds, with the verdict on whether they show skill."""

    spec: AgentSpec
    panel: Panel = field(repr=False)
    costs: str
    fold_results: dict[Fold, FoldResult] = field(default_factory=dict, repr=False)  # empty if there was too little data
    others: OtherTrials = field(default=OtherTrials([], 0), repr=False)
    shortfall: str = ""  # why there is no verdict, or why early folds were left out

    @property
    def verdict(self) -> Verdict:
        if not self.fold_results or (self.tests.verdict == "skill" and self.hindsight):
            return "too little data"
        return self.tests.verdict

    @property
    def hindsight(self) -> Hindsight | None:
        """The hindsight in the choice of symbols that affects the tested dates, or None."""
        return self.panel.hindsight_from(next(iter(self.fold_results)).test.start) if self.fold_results else None

    @property
    def p_value(self) -> float | None:
        return self.tests.p_value if self.fold_results else None

    @cached_property
    def tests(self) -> SignificanceTests:
        return SignificanceTests.of(self._all_folds, self.others, self._periods_a_year)

    @cached_property
    def sharpe_interval(self) -> tuple[float, float]:
        return sharpe_interval(_by_day(self._all_folds.own), self._days_a_year)

    @cached_property
    def returns(self) -> pd.DataFrame:
        """The returns by period, with a column for the agent, each stress test, buy-and-hold and each baseline."""
        return pd.DataFrame({name: run.returns.series for name, run in self._runs.items()})

    @cached_property
    def table(self) -> pd.DataFrame:
        """A table of return, Sharpe ratio, drawdown, edge and fills for the agent and each replay beside it."""
        return self._figures(self._runs)

    @cached_property
    def seeds(self) -> pd.DataFrame:
        return self._figures(self._all_folds.seeds if self.fold_results else {})

    @cached_property
    def folds(self) -> pd.DataFrame:
        rows = [
            {
                "trained_to": self._date(fold.train[-1]) if fold.train else None,
                "first": self._date(fold.test[0]),
                "last": self._date(fold.test[-1]),
                "total_return": total_of(result.own.returns.series),
                "market_return": total_of(result.markets[0].returns.series),
                "fills": result.own.fills,
                "model": result.about,
            }
            for fold, result in self.fold_results.items()
        ]
        return pd.DataFrame(rows)

    @property
    def title(self) -> str:
        title = f"{self.spec.name} on {describe_symbols(self.panel)}"
        if not self.fold_results:
            return title
        first, last = self.folds["first"].iloc[0], self.folds["last"].iloc[-1]
        return f"{title}, tested {first} to {last}, {'with' if self.costs == 'market' else 'without'} costs"

    @property
    def sentence(self) -> str:
        """The verdict and its reason, in words."""
        if not self.fold_results:
            return f"Too little data. {self.shortfall}"
        tests = self.tests
        if not self._all_folds.own.fills:
            return "No evidence of skill: it never traded."
        if self._all_folds.own.ruined:
            return "No evidence of skill: it lost all its equity."
        side = "short of" if tests.market_share < 0 else "in"
        share = f"keeping about {abs(tests.market_share):.0%} of its equity {side} the market"
        if not tests.edge:
            return f"No evidence of skill: it earned what {share} earns."
        if tests.edge < 0:
            return f"No evidence of skill: it earned {-tests.edge:.1%} a year less than {share}."
        luck = "luck" if tests.trials == 1 else f"the luckiest of {tests.trials:,} trials"
        gain = f"it earned {tests.edge:.1%} a year more than {share}"
        if tests.verdict != "skill":
            return f"No evidence of skill: {gain}, but {luck} may do as well (p = {tests.p_value:.3f})."
        if self.hindsight:
            fix = f"Add {self.hindsight.missing}, or pass --vouch if you know that none is missing."
            return f"Too little data: {gain}, but {self.hindsight.cause}. {fix}"
        lost = [name for name in self._all_folds.stressed if self.table.loc[name, "edge"] <= 0]
        fragile = f" It is fragile: the edge is gone {' and '.join(lost)}." if lost else ""
        return f"Skill: {gain}, which {luck} seldom does (p = {tests.p_value:.3f}).{fragile}"

    def figures(self) -> list[list[str]]:
        """Return the rows of the table of metrics as text, each beginning with the name of its replay."""
        return [
            [str(name), *(metric.format(float(row[key])) for key, metric in TABLE_METRICS.items())]
            for name, row in self.table.to_dict("index").items()
        ]

    def fold_figures(self) -> tuple[list[str], list[list[str]]]:
        """Return the headings and the rows, as text, of a table with each fold's dates, returns and fills."""
        rows = [
            [f"{row['first']} to {row['last']}", str(row["trained_to"] or "-")]
            + [METRICS["total_return"].format(row[key]) for key in ("total_return", "market_return")]
            + [f"{row['fills']:,}"]
            for row in self.folds.to_dict("records")
        ]
        return ["Tested", "Trained to", "Return", "Market", "Fills"], rows

    def remarks(self) -> list[str]:
        if not self.fold_results:
            return []
        tests = self.tests
        low, high = self.sharpe_interval
        remarks = [
            "The edge is the return beyond the share of the market that each held, as a yearly sum. "
            f"The Sharpe ratio's 95% interval is {low:.2f} to {high:.2f}."
        ]
        if self.hindsight:
            remarks.insert(0, self.hindsight.warning)
        if len(self.seeds):
            remarks.append(describe_seeds(self.seeds["total_return"].tolist(), self.seeds["sharpe"].tolist()))
        remarks.append(
            f"Trials on these dates: {tests.trials:,}. Allowing for them, SPA gives p = {tests.spa:.3f} and the "
            f"Reality Check p = {tests.reality_check:.3f}; the deflated Sharpe ratio is {tests.deflated_sharpe:.1%}."
        )
        if self.shortfall:
            remarks.append(f"The first folds were left out. {self.shortfall}")
        return remarks + describe_defects(self.panel.defects)

    def summary(self) -> dict[str, Any]:
        summary = {"agent": self.spec.name, "verdict": self.verdict, "p_value": self.p_value, "reason": self.sentence}
        if not self.fold_results:
            return summary
        rows = self.table.to_dict("index")
        return {
            **summary,
            "params": self.spec.params.model_dump(mode="json"),
            **rows[self.spec.name],
            "sharpe_interval": self.sharpe_interval,
            **asdict(self.tests),
            "stressed": {name: rows[name] for name in self._all_folds.stressed},
            "baselines": {name: rows[name] for name in (MARKET, *self._all_folds.baselines)},
            "seeds": self.seeds.to_dict("index"),
            "folds": self.folds.to_dict("records"),
            "hindsight": bool(self.hindsight),
            "defective_rows": len(self.panel.defects),
        }

    @cached_property
    def _all_folds(self) -> FoldResult:
        return FoldResult.chained(list(self.fold_results.values()))

    @property
    def _runs(self) -> dict[str, RunSummary]:
        if not self.fold_results:
            return {}
        whole = self._all_folds
        return {self.spec.name: whole.own, **whole.stressed, MARKET: whole.markets[0], **whole.baselines}

    @property
    def _days_a_year(self) -> int:
        return VENUES[self.panel.market].days_a_year

    @cached_property
    def _periods_a_year(self) -> float:
        return self._days_a_year * len(self._all_folds.own.returns.times) / len(_by_day(self._all_folds.own))

    def _figures(self, runs: dict[Any, RunSummary]) -> pd.DataFrame:
        rows = {}
        for name, run in runs.items():
            rows[name] = {
                "total_return": total_of(run.returns.series),
                "sharpe": sharpe_of(_by_day(run), self._days_a_year),
                "max_drawdown": drawdown_of(run.returns.series),
                "edge": float(run.edge(self._all_folds.markets).returns.to_numpy().mean() * self._periods_a_year) + 0.0,
                "fills": run.fills,
            }
        return pd.DataFrame.from_dict(rows, "index", columns=list(TABLE_METRICS))

    def _date(self, row: int) -> Any:
        return day_date(self.panel.clock["day"][row])


def _by_day(run: RunSummary) -> pd.Series:
    return daily_returns((run.returns.series + 1).cumprod(), 1.0)
