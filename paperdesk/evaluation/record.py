"""An account's record in the form that is judged, whether it was replayed or traded by the daemon."""

from dataclasses import dataclass
from datetime import date
from typing import Self

import pandas as pd

from ..agent import Agent
from ..broker.terms import Terms
from ..market.panel import Panel
from ..metrics.edge import Edge, edge_of, invested_by_period
from ..metrics.factor_returns import AddSizes, FactorReturns, factor_returns
from ..metrics.returns import period_returns, periods_of
from ..replay import replay


@dataclass(frozen=True)
class Record:
    """An account's returns and edge by period, with its fills."""

    returns: pd.Series
    edge: Edge
    factors: FactorReturns
    fills: pd.DataFrame  # the `time` and `symbol` of each, with its `turnover` and `costs` as shares of equity

    @classmethod
    def of(
        cls,
        equity: pd.Series,
        cash: float,
        exposure: pd.Series,
        fills: pd.DataFrame,
        factors: FactorReturns,
        terms: Terms,
    ) -> Self:
        """Build the record of an account that opened with `cash`. `fills` has the columns of `Replay.orders`."""
        returns = period_returns(equity, cash)
        edge = edge_of(returns, invested_by_period(exposure, terms), factors).rounded()
        equities = equity.shift(fill_value=cash).where(lambda before: before > 0).reindex(fills["time"]).to_numpy()
        values = fills["quantity"].abs() * fills["price"]
        fixed_slippage = values * terms.cost_multiplier * (terms.slippage or 0) / 10_000
        costs = fills["fee"] + fills["spread"] + fills["impact"] + fixed_slippage
        shares = fills.loc[:, ["time", "symbol"]].assign(turnover=values / equities, costs=costs / equities)
        return cls(returns, edge, factors, shares)

    @classmethod
    def replayed(cls, agent: Agent, panel: Panel, terms: Terms, first: date, add_sizes: AddSizes | None = None) -> Self:
        """Replay the agent from `first` to the panel's end, and return its record."""
        run = replay(agent, panel, terms, first, check=False)
        factors = factor_returns(panel, terms, [panel.rows(first, None).start], add_sizes)
        orders = run.orders
        return cls.of(run.equity, run.initial_cash, run.exposure, orders.loc[orders["quantity"] != 0], factors, terms)

    def by_day(self, periods: pd.Index) -> pd.DataFrame:
        """Return a table of the `return`, `edge`, `turnover` and `costs` of these periods, by UTC day."""
        traded = self.fills.groupby(periods_of(pd.Index(self.fills["time"])))[["turnover", "costs"]].sum()
        table = pd.DataFrame(traded).reindex(periods, fill_value=0.0).assign(edge=self.edge.returns)
        days = pd.DatetimeIndex(periods).floor("D")
        growth = (self.returns.reindex(periods) + 1).groupby(days).prod()
        return pd.DataFrame(table.groupby(days).sum()).assign(**{"return": growth - 1})
