"""The result of a walk-forward evaluation: its significance tests, its tables, and its verdict in words."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from ..agent import Finding
from ..broker.terms import Terms
from ..display import Displayed, TextTable
from ..errors import InputError
from ..learning.training import TooLittleData
from ..market.checks.hindsight import Hindsight
from ..market.panel import Panel
from ..market.times import day_date
from ..market.venues import VENUES
from ..metrics.edge import Edge, yearly_attribution
from ..metrics.factor_returns import SHORT_RATE, FactorReturns
from ..metrics.forbidden import Forbidden, describe_forbidden
from ..metrics.p_values import p_value_text
from ..metrics.performance import COMPACT_METRICS, METRICS
from ..metrics.returns import daily_returns, drawdown_of, sharpe_of, total_of
from ..metrics.significance import sharpe_interval
from ..metrics.smoothness import Smoothness, describe_smoothness, too_smooth
from .agent_spec import AgentSpec
from .backtest import describe_defects, describe_seeds, describe_symbols
from .benchmarks import BenchmarkResult, index_result
from .comparison import Comparison
from .edge_tests import LEVEL, SignificanceTests
from .fold_models import RetrainingLog
from .folds import DELAYED, MARKET, WRITTEN_OFF, Fold, FoldResult, TooFewSessions
from .run_summary import RunSummary
from .score_findings import describe_look_ahead
from .trial_log import Rival
from .weights_agent import WeightsAgent

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

TABLE_METRICS = {key: METRICS[key] for key in ("total_return", "sharpe", "max_drawdown", "edge", "fills")}
TABLE_METRICS["max_drawdown"] = COMPACT_METRICS["max_drawdown"]
Verdict = Literal["skill", "no evidence", "too little data"]
_P_VALUES = ("p_value", "p_value_alone", "spa", "reality_check", "deflated_sharpe")


@dataclass(frozen=True, repr=False)
class Evaluation(Displayed):
    """An agent's results over all walk-forward folds, with the verdict on whether they show skill."""

    spec: AgentSpec
    panel: Panel
    costs: str
    fold_results: dict[Fold, FoldResult] = field(default_factory=dict)  # empty if there was too little data
    factors: FactorReturns | None = None  # over the tested folds
    rivals: Sequence[Rival] = ()
    shortfall: str = ""  # why there is no verdict, or why early folds were left out
    missing_sessions: int | None = None  # by which the span is too short to be tested
    retraining: RetrainingLog | None = None
    benchmark: BenchmarkResult | None = None  # over the tested folds, if the user chose one

    @classmethod
    def without_verdict(cls, spec: AgentSpec, panel: Panel, costs: str, cause: TooLittleData) -> Self:
        missing = cause.days_needed if isinstance(cause, TooFewSessions) else None
        return cls(spec, panel, costs, shortfall=str(cause), missing_sessions=missing)

    @property
    def verdict(self) -> Verdict:
        if self.p_value is None:
            return "too little data"
        if self.p_value >= LEVEL:
            return "no evidence"
        return "too little data" if self.hindsight else "skill"

    @cached_property
    def smoothness(self) -> Smoothness | None:
        """Why an edge that would be significant needs a longer record, or None."""
        if not self.factors or self.tests.p_value >= LEVEL:
            return None
        return too_smooth(self._edge, self.factors, self._all_folds.own.traded, LEVEL)

    @property
    def days_needed(self) -> int | None:
        """The further sessions that a verdict needs, or None if it has one or more sessions may not be enough."""
        if self.smoothness:
            return math.ceil((self.smoothness.multiple - 1) * self._sessions)
        return self.missing_sessions

    @property
    def weaknesses(self) -> list[str]:
        """A clause for each stress test that makes a verdict of skill fragile."""
        if self.verdict != "skill":
            return []
        p_values = self.tests.stressed_p_values.items()
        failed = [(name, p_value) for name, p_value in p_values if name != DELAYED and p_value >= LEVEL]
        clauses = [f"it may be luck {name} ({p_value_text(p_value)})" for name, p_value in failed]
        return clauses + ([f"the edge is gone {DELAYED}"] if self.table.loc[DELAYED, "edge"] <= 0 else [])

    @cached_property
    def attribution(self) -> dict[str, float]:
        """The agent's return a year, not compounded, by source. The styles and "other" add up to the edge."""
        return yearly_attribution(self._edge, self.factors, self._days_a_year) if self.factors else {}

    @cached_property
    def comparison(self) -> Comparison:
        """The tested folds against the chosen benchmark, or else against buy-and-hold. The verdict does not use it."""
        folds, span = self._all_folds, self.panel[next(iter(self.fold_results)).opens :]

        def curve_of(run: RunSummary) -> np.ndarray:
            growth = (run.returns.series + 1).cumprod()
            times = span.clock["time"][1:].astype("datetime64[s]")
            return np.append(1.0, growth.reindex(times, method="ffill").fillna(1.0))

        benchmark = self.benchmark or index_result(MARKET, "hold", span, curve_of(folds.baselines[MARKET]), Terms())
        seeds = {seed: benchmark.excess(curve_of(run)) for seed, run in folds.seeds.items()}
        return Comparison(benchmark, curve_of(folds.own), seeds)

    @property
    def hindsight(self) -> Hindsight | None:
        """The hindsight in the choice of symbols that affects the tested dates, or None."""
        return self.panel.hindsight_from(next(iter(self.fold_results)).test.start) if self.fold_results else None

    @property
    def p_value(self) -> float | None:
        return self.tests.p_value if self.fold_results and not self.smoothness else None

    @cached_property
    def tests(self) -> SignificanceTests:
        stressed = {name: self._edge_of(run) for name, run in self._stressed.items()}
        return SignificanceTests.of(self._edge, stressed, self.rivals, self._periods_a_year)

    @cached_property
    def sharpe_interval(self) -> tuple[float, float]:
        return sharpe_interval(_by_day(self._all_folds.own), self._days_a_year, self._daily_short_rate(self._edge))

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
                "market_return": total_of(result.baselines[MARKET].returns.series),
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
    def forbidden(self) -> list[Forbidden]:
        """Which of "shorts" and "leverage" the agent asked for and the market refused, in any fold."""
        return self._all_folds.forbidden if self.fold_results else []

    @property
    def warning(self) -> str | None:
        """What must be said before any figure: that the market refused the agent's shorts or leverage. Else None."""
        return describe_forbidden(self.panel.market, self.forbidden)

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
        share = self._edge.describe_hedge()
        if not tests.edge:
            return f"No evidence of skill: it earned what {share} earns."
        if tests.edge < 0:
            return f"No evidence of skill: it earned {-tests.edge:.1%} a year less than {share}."
        luck = "luck" if tests.trials == 1 else f"the luckiest of {tests.trials:,} trials"
        gain = f"it earned {tests.edge:.1%} a year more than {share}"
        if self.smoothness:
            needed = f"At this rate a verdict needs about {self.days_needed:,} more sessions."
            return f"Too little data: {gain}, but {describe_smoothness(self.smoothness)}. {needed}"
        if self.verdict == "no evidence":
            return f"No evidence of skill: {gain}, but {luck} may do as well ({p_value_text(tests.p_value)})."
        if self.hindsight:
            fix = f"Add {self.hindsight.missing}, or pass --vouch if you know that none is missing."
            return f"Too little data: {gain}, but {self.hindsight.cause}. {fix}"
        fragile = f" It is fragile: {', and '.join(self.weaknesses)}." if self.weaknesses else ""
        return f"Skill: {gain}, which {luck} seldom does ({p_value_text(tests.p_value)}).{fragile}"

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
        sources = [f"{source} {gain:+.1%}" for source, gain in self.attribution.items() if round(gain, 3)]
        low, high = self.sharpe_interval
        remarks = [
            "The edge is the return beyond the short rate, the market and any tilt to size or liquidity, as a yearly "
            f"sum. The Sharpe ratio is net of the short rate, and its 95% interval is {low:.2f} to {high:.2f}."
        ]
        if sources:
            remarks.append(f"The return a year, by source: {', '.join(sources)}.")
        remarks += self.comparison.remarks()
        if self.hindsight:
            remarks.insert(0, self.hindsight.warning)
        if self._look_ahead:
            remarks.insert(0, self._look_ahead.text)
        if len(self.seeds):
            remarks.append(describe_seeds(self.seeds["total_return"].tolist(), self.seeds["sharpe"].tolist()))
        if self.retraining:
            remarks += self.retraining.remarks()
        if not self.smoothness:
            remarks += self.tests.describe(self.rivals)
        if self.shortfall:
            remarks.append(f"The first folds were left out. {self.shortfall}")
        return remarks + describe_defects(self.panel.defects)

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"warning": self.warning, "forbidden": self.forbidden}
        summary |= {"agent": self.spec.name, "verdict": self.verdict, "p_value": self.p_value, "reason": self.sentence}
        summary["days_needed"] = self.days_needed
        if not self.fold_results:
            return summary
        rows, tests = self.table.to_dict("index"), asdict(self.tests)
        seeds: dict[Any, Any] = self.seeds.to_dict("index")
        stressed_p_values = tests.pop("stressed_p_values")
        if self.smoothness:
            tests |= dict.fromkeys(_P_VALUES)
            stressed_p_values = dict.fromkeys(stressed_p_values)
        return {
            **summary,
            "params": self.spec.params.model_dump(mode="json"),
            **rows[self.spec.name],
            "sharpe_interval": self.sharpe_interval,
            **tests,
            "fragile": bool(self.weaknesses),
            "smooth": self.smoothness.symbols if self.smoothness else [],
            "attribution": self.attribution,
            "counted_trials": [rival.trial.summary() | {"reason": rival.reason} for rival in self.rivals],
            "stressed": {name: rows[name] | {"p_value": p_value} for name, p_value in stressed_p_values.items()},
            "baselines": {name: rows[name] for name in self._all_folds.baselines},
            **self.comparison.summary(with_performance=bool(self.benchmark)),  # buy-and-hold's is among the baselines
            "seeds": {seed: row | self.comparison.seeds[seed].figures() for seed, row in seeds.items()},
            "folds": self.folds.to_dict("records"),
            "retraining": self.retraining and self.retraining.summary(),
            "hindsight": bool(self.hindsight),
            **({"score_file": self._look_ahead.figures} if self._look_ahead else {}),
            "defective_rows": len(self.panel.defects),
        }

    def plot(self) -> "Figure":
        """Return a chart of the growth of the agent and of each replay beside it, over the tested dates."""
        from ..reporting.charts import titled
        from ..reporting.result_charts import evaluation_chart

        if not self.fold_results:
            raise InputError(f"Nothing was tested, so there is nothing to draw. {self.shortfall}")
        return titled(evaluation_chart(self), self.title)

    def report(self, out: Path | str) -> Path:
        """Write report.html and returns.csv to a folder, as `evaluate --out` does, and return the page's path."""
        from ..reporting.pages import write_evaluation_report

        write_evaluation_report(self, Path(out))
        return Path(out, "report.html")

    def _headline(self) -> str:
        return self.sentence

    def _tables(self) -> list[TextTable]:
        headings = ["", *(metric.label for metric in TABLE_METRICS.values())]
        return [TextTable(headings, self.figures()), TextTable(*self.fold_figures())]

    @cached_property
    def _look_ahead(self) -> Finding | None:
        """The warning on hindsight in the agent's file of scores or table of weights, if it has one."""
        if self.spec.learns:
            return None
        agent, folds = self.spec.with_model(None), list(self.fold_results)
        span = self.panel[folds[0].test.start : folds[-1].test.stop]
        if isinstance(agent, WeightsAgent):
            return agent.look_ahead(span)
        file = agent.score_file
        return describe_look_ahead(file.read(span.market, span.interval).added_to(span)) if file else None

    @cached_property
    def _all_folds(self) -> FoldResult:
        return FoldResult.chained(list(self.fold_results.values()))

    @property
    def _runs(self) -> dict[str, RunSummary]:
        if not self.fold_results:
            return {}
        whole = self._all_folds
        return {self.spec.name: whole.own, **self._stressed, **whole.baselines}

    @cached_property
    def _stressed(self) -> dict[str, RunSummary]:
        """The stress tests, without that of write-offs if no holding vanished."""
        own, stressed = self._all_folds.own, self._all_folds.stressed
        has_vanished = not np.array_equal(stressed[WRITTEN_OFF].returns.values, own.returns.values)
        return {name: run for name, run in stressed.items() if name != WRITTEN_OFF or has_vanished}

    @cached_property
    def _edge(self) -> Edge:
        return self._edge_of(self._all_folds.own)

    def _edge_of(self, run: RunSummary) -> Edge:
        assert self.factors
        return run.edge(self.factors)

    def _daily_short_rate(self, edge: Edge) -> float:
        return float(edge.parts[SHORT_RATE].to_numpy().sum()) / self._sessions

    @cached_property
    def _sessions(self) -> int:
        return len(_by_day(self._all_folds.own))

    @property
    def _days_a_year(self) -> int:
        return VENUES[self.panel.market].days_a_year

    @cached_property
    def _periods_a_year(self) -> float:
        return self._days_a_year * len(self._all_folds.own.returns.times) / self._sessions

    def _figures(self, runs: dict[Any, RunSummary]) -> pd.DataFrame:
        rows = {}
        for name, run in runs.items():
            edge = self._edge_of(run)
            rows[name] = {
                "total_return": total_of(run.returns.series),
                "sharpe": sharpe_of(_by_day(run), self._days_a_year, self._daily_short_rate(edge)),
                "max_drawdown": drawdown_of(run.returns.series),
                "edge": float(edge.returns.to_numpy().mean() * self._periods_a_year) + 0.0,
                "fills": run.fills,
            }
        return pd.DataFrame.from_dict(rows, "index", columns=list(TABLE_METRICS))

    def _date(self, row: int) -> Any:
        return day_date(self.panel.clock["day"][row])


def _by_day(run: RunSummary) -> pd.Series:
    return daily_returns((run.returns.series + 1).cumprod(), 1.0)
