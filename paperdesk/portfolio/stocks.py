"""The table of all that one rebalance needs to know about each stock."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..broker.broker import TradingTerms
from ..market.panel import Panel
from ..market.sizes import log_sizes, market_values
from ..market.view import MarketView
from ..sharing import shared
from ..step import AccountView
from .estimates import Estimates
from .features import INDUSTRIES, TRADABLE
from .risk import RiskModel, standardized

LOADING_UNIT = 0.03  # a loading in `exposures` is a multiple of this, so that the solver's tolerance suits it


@dataclass(frozen=True)
class MarketStocks:
    """What one bar says of some stocks, which is the same for every account."""

    columns: np.ndarray  # of the market view
    prices: np.ndarray
    benchmark: np.ndarray  # its weights
    is_member: np.ndarray
    is_trading: np.ndarray  # it has a close on this bar
    is_tradable: np.ndarray
    is_st: np.ndarray
    industry_codes: np.ndarray  # of the industries that these stocks have
    industries: np.ndarray  # each stock's place in `industry_codes`
    industry_shares: np.ndarray  # the benchmark's weight in each of those
    sizes: np.ndarray  # z-scores of log size among the members
    daily_values: np.ndarray  # infinite where the data has no volume
    risk: RiskModel
    exposures: np.ndarray  # stocks × sums: the loadings and the size, each less the benchmark's, and then two ones

    @staticmethod
    def on(market: MarketView, today: Panel, columns: np.ndarray, estimates: Estimates, name: str) -> "MarketStocks":
        """Return the table of these columns of `today`, for the benchmark of this name."""
        bars = today.bars[0]
        members, tradable = bars["member"][columns], market.feature(TRADABLE)[columns]
        weights = estimates.index_weights_of(columns, market)
        if weights is None and name != "equal":
            weights = np.nan_to_num(market_values(today, slice(None))[0, columns])
        if weights is None or not (weights * members).any():
            weights = tradable if tradable.any() else members
        benchmark = weights * members / ((weights * members).sum() or 1.0)
        codes, industries = np.unique(market.feature(INDUSTRIES)[columns], return_inverse=True)
        sizes, risk = (
            standardized(log_sizes(today, slice(None))[0, columns], members),
            estimates.risk_of(columns, market),
        )
        daily_values = bars["daily_value"][columns].astype(float)

        # Exposures are measured from the benchmark's, so that cash is no breach of a limit.
        exposures = np.ones((len(columns), len(risk.loadings) + 3))
        exposures[:, :-3] = (risk.loadings.T - risk.loadings @ benchmark) / LOADING_UNIT
        exposures[:, -3] = sizes - sizes @ benchmark
        return MarketStocks(
            columns=columns,
            prices=np.nan_to_num(bars["mark"][columns]),
            benchmark=benchmark,
            is_member=members,
            is_trading=bars["close"][columns] > 0,
            is_tradable=tradable,
            is_st=bars["is_st"][columns] == 1,
            industry_codes=codes,
            industries=industries,
            industry_shares=np.bincount(industries, benchmark),
            sizes=sizes,
            daily_values=np.where(daily_values > 0, daily_values, np.inf),
            risk=risk,
            exposures=exposures,
        )


@dataclass(frozen=True)
class Stocks(MarketStocks):
    """The universe's members and the account's holdings, in alphabetical order.

    Symbols that are neither are left out, and the order is fixed, so that no sum depends on what else a panel holds.
    """

    equity: float
    cash: float  # as a share of equity
    quantities: np.ndarray
    weights: np.ndarray
    is_buyable: np.ndarray
    is_leaving: np.ndarray  # a holding is sold: it is flagged ST, has left the universe, or the agent says so
    terms: TradingTerms

    @classmethod
    def of(
        cls,
        market: MarketView,
        today: Panel,
        account: AccountView,
        alphabetical: np.ndarray,
        estimates: Estimates,
        benchmark: str,
        buyable: np.ndarray | None,
        sell: np.ndarray,
    ) -> Self:
        """`buyable` replaces the usual rule of what may be bought, and then an ST flag is no reason to sell."""
        quantities, equity, terms = account.quantities, account.equity, account.trading_terms
        universe = shared("portfolio universe", lambda: _traded_members(today, estimates))
        columns = alphabetical[(universe | (quantities != 0))[alphabetical]]
        key = "portfolio stocks", benchmark, columns.tobytes()
        stocks = shared(key, lambda: MarketStocks.on(market, today, columns, estimates, benchmark))
        quantities = quantities[columns]
        return cls(
            **vars(stocks),
            equity=equity,
            cash=account.cash / equity,
            quantities=quantities,
            weights=quantities * stocks.prices / equity,
            is_buyable=stocks.is_tradable
            if buyable is None
            else buyable[columns] & stocks.is_member & stocks.is_trading,
            is_leaving=~stocks.is_member | (stocks.is_st & (buyable is None)) | sell[columns],
            terms=TradingTerms._make(each[columns] if isinstance(each, np.ndarray) else each for each in terms),
        )

    def __len__(self) -> int:
        return len(self.columns)

    @cached_property
    def smallest_orders(self) -> np.ndarray:
        """The smallest order that the market allows in each stock, as a share of equity."""
        return np.maximum(self.terms.min_buy * self.prices, self.terms.min_notional) / self.equity

    @cached_property
    def _lots(self) -> np.ndarray:
        return np.maximum(self.terms.step * self.prices / self.equity, 1e-15)

    def floor_to_lots(self, trades: np.ndarray) -> np.ndarray:
        """Return the trades, which are shares of equity, rounded toward minus infinity to whole steps."""
        return np.floor(trades / self._lots + 1e-9) * self._lots


def _traded_members(today: Panel, estimates: Estimates) -> np.ndarray:
    has_traded = today.bars["close"][0] > 0
    has_traded[estimates.columns] = True
    return today.bars["member"][0] & has_traded
