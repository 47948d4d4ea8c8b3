"""A result against its benchmark, as figures and in words."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ..market.times import DAY
from ..market.venues import VENUES
from ..metrics.excess import Excess
from ..metrics.excess_attribution import cost_shares, excess_attribution
from ..metrics.excess_text import describe_dividends, describe_excess, describe_gaps
from ..metrics.factor_returns import FactorReturns
from ..replay import Replay
from .benchmarks import BenchmarkResult, session_ends

_MAX_IMPLIED_DIVIDEND = 0.09  # a larger step in an adjustment factor is taken for bonus shares or a split


@dataclass(frozen=True)
class Comparison:
    """An account's equity beside a benchmark's, with each of a model's seeds alone."""

    benchmark: BenchmarkResult
    curve: np.ndarray  # the account's equity at each bar's close; only the sessions' last ones are read
    seeds: Mapping[int, Excess] = field(default_factory=dict)
    attribution: dict[str, float] = field(default_factory=dict)  # the excess return a year by source

    @cached_property
    def excess(self) -> Excess:
        return self.benchmark.excess(self.curve)

    @property
    def rows(self) -> np.ndarray:
        """The rows of the benchmark's panel at which the two are compared."""
        return session_ends(self.benchmark.panel)[[close.session for close in self.excess.closes]]

    @property
    def excess_curve(self) -> pd.Series:
        """The account's growth over the benchmark's, which starts at 1."""
        times = self.benchmark.panel.clock["time"][self.rows].astype("datetime64[s]")
        return pd.Series(self.excess.curve, pd.Index(times, name="time"), name="excess")

    @cached_property
    def omitted_dividends(self) -> float | None:
        """The yearly return that a price index leaves out, or None if it is no price index or nothing shows that.

        It comes from the index's total-return series, or else from what the account's own universe paid.
        """
        benchmark = self.benchmark
        if benchmark.includes_dividends is not False or not self.excess.sessions:
            return None
        if benchmark.with_dividends:
            both = np.where(np.isnan(benchmark.curve), np.nan, benchmark.with_dividends.curve)
            return -(replace(benchmark.with_dividends, curve=both).excess(benchmark.curve).excess_return or 0.0)
        bars = benchmark.panel.bars
        paid = (bars["dividend"] > 0) | (bars["implied"] & (bars["split"] < 1 + _MAX_IMPLIED_DIVIDEND))
        rows, columns = np.nonzero(paid[1:] & bars["member"][1:])
        yields = bars["factor"][rows + 1, columns] / bars["factor"][rows, columns] - 1
        cash_yields = bars["dividend"][rows + 1, columns] / bars["mark"][rows, columns]
        total = np.where(cash_yields > 0, cash_yields, yields.clip(0)) @ (1 / bars["member"].sum(axis=1)[rows + 1])
        return float(total) * self.excess.days_a_year / self.excess.sessions or None

    def attributed(self, replay: Replay, factors: FactorReturns) -> Self:
        """Return the comparison with the sources of the excess of this replay, whose equity it has."""
        cost_gap, dividends = cost_shares(replay) - self.benchmark.cost_shares, self.omitted_dividends or 0.0
        return replace(
            self, attribution=excess_attribution(replay, self.excess, self.rows, factors, cost_gap, dividends)
        )

    def remarks(self) -> list[str]:
        """Return the sentences that give the excess, and all that a reader must know beside it."""
        benchmark = self.benchmark
        remarks = [describe_excess(benchmark.name, self.excess)]
        may_pay = VENUES[benchmark.panel.market].trades_shares
        if benchmark.kind == "series" or (benchmark.includes_dividends is None and may_pay):
            other = benchmark.with_dividends and benchmark.with_dividends.name
            name = benchmark.name.removeprefix("hold ")
            remarks.append(describe_dividends(name, benchmark.includes_dividends, other, self.omitted_dividends))
        ratios = [seed.information_ratio for seed in self.seeds.values() if seed.information_ratio is not None]
        if ratios and np.ptp(ratios) > 1e-9:
            remarks.append(f"Alone, the seeds' information ratios run from {min(ratios):.2f} to {max(ratios):.2f}.")
        return remarks + self._describe_coverage()

    def _describe_coverage(self) -> list[str]:
        if self.benchmark.kind != "series":
            return []
        summary, panel = self.excess.summary(), self.benchmark.panel
        remarks = []
        if self.rows[0] > 0 or self.rows[-1] < len(panel) - 1:
            cause = "has values only" if panel.interval == DAY else "is daily, and is compared only"
            remarks.append(
                f"{self.benchmark.name} {cause} from the close of {summary['first']} to that of {summary['last']}, "
                "so its figures and the excess cover only that."
            )
        return remarks + describe_gaps(self.excess)

    def summary(self, with_performance: bool = True) -> dict[str, Any]:
        """Return the three figures, the benchmark's own, and the details of the excess, under their keys in JSON."""
        benchmark = self.benchmark
        about = {
            "name": benchmark.name,
            "kind": benchmark.kind,
            "includes_dividends": benchmark.includes_dividends,
            "total_return_series": benchmark.with_dividends and benchmark.with_dividends.name,
            "omitted_dividends": self.omitted_dividends,
        }
        return {
            **self.excess.figures(),
            "benchmark": about | asdict(benchmark.performance) if with_performance else about,
            "excess": self.excess.details() | {"attribution": self.attribution},
        }
