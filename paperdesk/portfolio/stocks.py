"""The table of all that one rebalance needs to know about each stock."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..broker.broker import TradingTerms
from ..market.panel import Panel
from ..market.sizes import log_sizes, market_values
from ..market.view import MarketView
from ..step import AccountView
from .estimates import Estimates
from .features import INDUSTRIES, TRADABLE
from .risk import RiskModel, standardized


@dataclass(frozen=True)
class Stocks:
    """The universe's members and the account's holdings, in alphabetical order.

    Symbols that are neither are left out, and the order is fixed, so that no sum depends on what else a panel holds.
    """

    columns: np.ndarray  # of the market view
    equity: float
    cash: float  # as a share of equity
    prices: np.ndarray
    quantities: np.ndarray
    weights: np.ndarray
    benchmark: np.ndarray  # its weights
    is_trading: np.ndarray  # it has a close on this bar
    is_buyable: np.ndarray
    is_leaving: np.ndarray  # a holding is sold: it is flagged ST, has left the universe, or the agent says so
    industries: np.ndarray  # codes
    sizes: np.ndarray  # z-scores of log size among the members
    daily_values: np.ndarray  # infinite where the data has no volume
    terms: TradingTerms
    risk: RiskModel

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
        quantities, bars = account.quantities, today.bars[0]
        has_traded = bars["close"] > 0
        has_traded[estimates.columns] = True
        columns = alphabetical[((bars["member"] & has_traded) | (quantities != 0))[alphabetical]]
        members, is_trading = bars["member"][columns], bars["close"][columns] > 0
        prices, daily_values = np.nan_to_num(bars["mark"][columns]), bars["daily_value"][columns].astype(float)
        tradable = market.feature(TRADABLE)[columns]

        weights = estimates.index_weights_of(columns, market)
        if weights is None and benchmark != "equal":
            weights = np.nan_to_num(market_values(today, slice(None))[0, columns])
        if weights is None or not (weights * members).any():
            weights = tradable if tradable.any() else members
        is_leaving = ~members | ((bars["is_st"][columns] == 1) & (buyable is None))
        terms = account.trading_terms
        return cls(
            columns=columns,
            equity=account.equity,
            cash=account.cash / account.equity,
            prices=prices,
            quantities=quantities[columns],
            weights=quantities[columns] * prices / account.equity,
            benchmark=weights * members / ((weights * members).sum() or 1.0),
            is_trading=is_trading,
            is_buyable=tradable if buyable is None else buyable[columns] & members & is_trading,
            is_leaving=is_leaving | sell[columns],
            industries=market.feature(INDUSTRIES)[columns],
            sizes=standardized(log_sizes(today, slice(None))[0, columns], members),
            daily_values=np.where(daily_values > 0, daily_values, np.inf),
            terms=TradingTerms._make(each[columns] if isinstance(each, np.ndarray) else each for each in terms),
            risk=estimates.risk_of(columns, market),
        )

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def smallest_orders(self) -> np.ndarray:
        """The smallest order that the market allows in each stock, as a share of equity."""
        return np.maximum(self.terms.min_buy * self.prices, self.terms.min_notional) / self.equity

    def floor_to_lots(self, trades: np.ndarray) -> np.ndarray:
        """Return the trades, which are shares of equity, rounded toward minus infinity to whole steps."""
        lots = np.maximum(self.terms.step * self.prices / self.equity, 1e-15)
        return np.floor(trades / lots + 1e-9) * lots
