"""Turns what was measured of a factor on each bar and in each period into its figures."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..market.times import DAY
from ..metrics.returns import drawdowns, information_ratio, mean_of_known
from .block import DECAY_BARS, SIZE_GROUPS, Measurements
from .span import ScoringSpan
from .top_decile import PeriodReturns

_MAX_DAYS_SHOWN_SINGLY = 120  # of intraday bars; a longer span is shown by month
_MIN_INDUSTRY_SHARE = 0.25  # of the bars; an industry that has enough stocks on fewer has no IC


@dataclass(frozen=True)
class Headline:
    """A factor's information coefficients (ICs) on each bar, and the figures that follow from them alone."""

    span: ScoringSpan
    name: str
    measured: Measurements

    @cached_property
    def headline(self) -> dict[str, float]:
        """The mean IC and rank IC, the coverage, and `icir`: the mean over deviation of each period's first rank IC."""
        return {
            "ic": mean_of_known(self.measured["ic"]),
            "rank_ic": mean_of_known(self.measured["rank_ic"]),
            "icir": information_ratio(self.measured["rank_ic"][self.span.starts_period]),
            "coverage": float(self.measured["known"].sum() / np.count_nonzero(self.span.tradable)),
        }


class SharedMeasurements(NamedTuple):
    """What all the factors of a span are compared with."""

    styles: list[Headline]
    equal_weights: np.ndarray  # the close-to-close return of all tradable stocks in each period
    traded_equal_weights: np.ndarray | None  # the same through the broker, without costs


@dataclass(frozen=True)
class FactorMetrics(Headline):
    """All that was measured of one factor, and the figures that follow from it."""

    shared: SharedMeasurements
    net: PeriodReturns | None  # of its top decile, unless no account could trade these symbols

    @property
    def long_short(self) -> np.ndarray:
        return self.measured["deciles"][:, -1] - self.measured["deciles"][:, 0]

    @property
    def excess(self) -> np.ndarray:
        """Each period's return of the top decile, less that of all tradable stocks."""
        return self.measured["deciles"][:, -1] - self.shared.equal_weights

    @property
    def net_excess(self) -> np.ndarray:
        """The same for an account that trades the top decile at the next open, and pays its costs."""
        if self.net is None or self.shared.traded_equal_weights is None:
            return np.full(len(self.excess), nan)
        return self.net.returns - self.shared.traded_equal_weights

    def curves(self) -> pd.DataFrame:
        """Return the mean rank IC, and the cumulative returns and drawdown at the last rebalancing, for each month.

        A short span of intraday bars has them for each day instead. The index is named `month` or `day`.
        """
        span = self.span
        by_day = span.panel.interval < DAY and len(np.unique(span.dates)) <= _MAX_DAYS_SHOWN_SINGLY
        keys = span.dates.astype("datetime64[D]" if by_day else "datetime64[M]").astype("datetime64[s]")
        starts = keys[span.starts_period]
        returns = {"long_short": self.long_short, "excess": self.excess, "net_excess": self.net_excess}
        curves = {name: _growth(each)[: len(starts)] - 1 for name, each in returns.items()}
        if np.isnan(self.net_excess).all():
            curves["net_excess"][:] = nan
        curves["drawdown"] = -drawdowns(curves["excess"] + 1)
        rank_ics = pd.DataFrame(pd.DataFrame({"rank_ic": self.measured["rank_ic"]}).groupby(keys).mean())
        table = rank_ics.join(pd.DataFrame(curves).groupby(starts).last())
        return table.rename_axis("day" if by_day else "month")

    def figures(self) -> dict[str, Any]:
        """Return the figures that do not depend on the sheet's other factors, by their keys in JSON."""
        return {**self.headline, **self._tradable(), **self._before_costs(), **self._breakdowns()}

    def _tradable(self) -> dict[str, float]:
        returns, costs = self.net or (self.net_excess, self.net_excess)
        return {
            "tradable_ic": mean_of_known(self.measured["tradable_ic"]),
            "tradable_icir": information_ratio(self.measured["tradable_ic"][self.span.starts_period]),
            "net_long": self._annual(returns),
            "net_excess": self._annual(self.net_excess),
            "net_sharpe": information_ratio(self.net_excess) * self.span.periods_a_year**0.5,
            "costs": mean_of_known(costs) * self.span.periods_a_year,
        }

    def _before_costs(self) -> dict[str, Any]:
        deciles, top = self.measured["deciles"], self.measured["top"]
        top = top[top.any(axis=1)]
        entered, held = (np.bitwise_count(bits).sum(axis=1) for bits in (top[1:] & ~top[:-1], top[1:]))
        return {
            "long": self._annual(deciles[:, -1]),
            "long_short": self._annual(self.long_short),
            "excess": self._annual(self.excess),
            "sharpe": information_ratio(self.excess) * self.span.periods_a_year**0.5,
            "max_drawdown": float(drawdowns(_growth(self.excess)).max()) if len(top) else nan,
            "turnover": mean_of_known(entered / held),
            "deciles": list(map(self._annual, deciles.T)),
        }

    def _breakdowns(self) -> dict[str, Any]:
        measured, years = self.measured, self.span.dates.astype("datetime64[Y]")

        def by_year(ics: np.ndarray) -> dict[str, float]:
            return {str(year): mean_of_known(ics[years == year]) for year in np.unique(years)}

        def by_column(names: Iterable[Any], key: str) -> dict[Any, float]:
            return dict(zip(names, map(mean_of_known, measured[key].T), strict=True))

        def in_industry(code: int) -> float:
            ics = measured["by_industry"][:, code]
            return mean_of_known(ics) if np.isfinite(ics).sum() >= fewest_bars else nan

        fewest_bars = _MIN_INDUSTRY_SHARE * np.isfinite(measured["tradable_ic"][self.span.is_sampled]).sum()
        correlations = by_column((style.name for style in self.shared.styles), "styles")
        return {
            "by_year": by_year(measured["rank_ic"]),
            "tradable_by_year": by_year(measured["tradable_ic"]),
            "by_size": by_column(SIZE_GROUPS, "by_size"),
            "by_industry": {name: in_industry(code) for name, code in self.span.industries.items()},
            "decay": by_column(DECAY_BARS, "decay"),
            "styles": {
                each.name: {"correlation": correlations[each.name], **each.headline} for each in self.shared.styles
            },
        }

    def _annual(self, returns: np.ndarray) -> float:
        """Return the annual rate that the periods' known returns compound to. No loss counts as more than 100%."""
        with np.errstate(over="ignore"):
            return float(np.expm1(self.span.periods_a_year * mean_of_known(np.log1p(returns.clip(min=-1 + 1e-12)))))


def _growth(returns: np.ndarray) -> np.ndarray:
    return np.nancumprod([1.0, *1 + returns])
