"""The PortfolioBuilder, which an agent calls to turn its scores into a decision."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from ..agent import Finding
from ..broker.enums import Request, RequestKind
from ..decisions import Decision, LazyReasons, Reasons, Wait
from ..market.panel import Panel
from ..market.sizes import SIZE_FIELDS
from ..market.tradability import YEAR_OF_BARS
from ..market.venues import VENUES
from ..market.view import MarketView
from ..sharing import panel_key, shared
from ..step import AccountView
from . import schedule
from .equal import decide_equal
from .estimates import Estimates
from .explanation import describe_orders, describe_portfolio, describe_trades, unmet_limits
from .features import RENEWAL_BARS, TRADABLE, MarketFeatures, bars_a_day, check_data
from .forecasts import FORECAST_DAYS, Forecast, expected_returns, normal_scores, smoothed
from .limits import Limits, require_room
from .optimized import ConflictError, Plan, plan_trades
from .params import WEIGHTINGS, PortfolioParams
from .risk import RISK_BARS
from .solver import SolveError
from .stocks import Stocks
from .troubles import record_rebalance, trouble_findings

State = dict[str, Any]

_CLOSE = Request(RequestKind.POSITION, 0.0)
_NONE_TO_BUY = "no scored symbol may be bought: each is suspended, ST, locked at a price limit or under a year old"


class _Opinion(NamedTuple):
    """What an agent says of each symbol."""

    scores: np.ndarray
    buyable: np.ndarray | None
    bars: int | None = None  # given if the scores are expected returns, over that many bars
    allow_cash: bool = False


class PortfolioBuilder:
    """Builds a long-only portfolio from an agent's scores.

    The agent declares the builder's `history` and `optional_fields` among its own, and calls `prepare`, `check_data`,
    `features` and `findings` from its own. On each bar it asks `is_due`, and then calls `decide` or returns `wait`.
    The builder keeps what it remembers in `state["portfolio"]`, and adds any trouble to `state["status"]`.
    """

    def __init__(self, params: PortfolioParams) -> None:
        self.params = params
        self.wait = Wait(schedule.describe_schedule(params.rebalance))
        self._is_optimized = params.portfolio == "optimized"
        self._features: MarketFeatures
        self._estimates: Estimates | None = None

    @property
    def history(self) -> int:
        return RISK_BARS + RENEWAL_BARS + 1 if self._is_optimized else YEAR_OF_BARS + 5

    @property
    def optional_fields(self) -> tuple[str, ...]:
        """The columns that give sizes, and the benchmark's name, which is loaded if the data has such a series."""
        index = () if self.params.benchmark in WEIGHTINGS else (self.params.benchmark,)
        return (*SIZE_FIELDS, *index) if self._is_optimized else ()

    def prepare(self, symbols: Sequence[str], allow_cash: bool = False) -> None:
        """Raise InputError if the limits cannot be met with these symbols, as far as the settings alone show."""
        if self._is_optimized and not allow_cash:
            require_room(self.params, len(symbols))

    def check_data(self, panel: Panel) -> None:
        """Raise InputError if the data cannot support the benchmark, or a limit that the user set."""
        check_data(panel, self.params)

    def features(self, panel: Panel) -> dict[str, np.ndarray]:
        """Return the arrays that `decide` reads."""
        self._features, self._estimates = MarketFeatures.of(panel, self.params), None
        key = "portfolio features", panel_key(panel), self.params.portfolio, self.params.benchmark
        return dict(shared(key, lambda: self._features.arrays(panel)))

    def findings(self, state: State) -> Sequence[Finding]:
        """Return a remark for the report on a replay, if some rebalances failed or did not meet the limits."""
        return trouble_findings(state, self._features.caveat)

    def is_due(self, market: MarketView, state: State) -> bool:
        """Return whether to rebalance on this bar. It stays true until `decide` is given a score."""
        return schedule.is_due(self.params.rebalance, market, state.setdefault("portfolio", {}))

    def decide(
        self,
        market: MarketView,
        account: AccountView,
        state: State,
        scores: np.ndarray,
        because: Reasons | None = None,
        *,
        buyable: np.ndarray | None = None,
    ) -> Decision:
        """Return the decision for one score of any scale for each symbol: higher is better, and NaN is unknown.

        A symbol whose score is minus infinity is sold.
        The mask `buyable` replaces the rule that buys no ST stock, new listing or stock that is locked at a limit.
        """
        return self._decide(market, account, state, _Opinion(scores, buyable), because or {})

    def decide_on_returns(
        self,
        market: MarketView,
        account: AccountView,
        state: State,
        returns: np.ndarray,
        because: Reasons | None = None,
        *,
        bars: int,
        buyable: np.ndarray | None = None,
        allow_cash: bool = False,
    ) -> Decision:
        """Like `decide`, but for each symbol's expected return over the next `bars` bars, before costs.

        With `allow_cash`, a stock is bought only if its return covers buying and selling it, and is sold once its
        expected loss is above the cost of the sale.
        """
        return self._decide(market, account, state, _Opinion(returns, buyable, bars, allow_cash), because or {})

    def _decide(
        self, market: MarketView, account: AccountView, state: State, opinion: _Opinion, because: Reasons
    ) -> Decision:
        memory, today, scores = state.setdefault("portfolio", {}), shared("today", market.latest), opinion.scores
        if account.equity <= 0:
            return Wait("the account has nothing left")
        is_scored = np.isfinite(scores) & today.bars["member"][0]
        may_buy = market.feature(TRADABLE) if opinion.buyable is None else opinion.buyable
        may_buy = may_buy & ~np.isneginf(scores)
        if not (is_scored & may_buy).any() and not account.quantities.any():
            return Wait(_NONE_TO_BUY if is_scored.any() else "no symbol of the universe has a score")
        if is_scored.any():
            schedule.begin_period(self.params.rebalance, market, memory)
        if not self._is_optimized:
            decision = decide_equal(today, account, scores, may_buy, self.params, because)
            decision.note = ". ".join(filter(None, [decision.note, self._features.caveat]))
            return decision

        try:
            with _one_blas_thread():
                return self._optimize(market, today, account, state, opinion, because)
        except (ConflictError, SolveError) as error:
            record_rebalance(state, failure=str(error))
            return Wait(f"nothing is traded: {error}")

    def _optimize(
        self, market: MarketView, today: Panel, account: AccountView, state: State, opinion: _Opinion, because: Reasons
    ) -> Decision:
        params, features, days_a_year = self.params, self._features, VENUES[today.market].days_a_year
        if features.problem:
            raise ConflictError(features.problem)
        order, memory = features.alphabetical, state["portfolio"]
        if self._estimates is None or not self._estimates.is_current(market):
            self._estimates = shared(("portfolio estimates", params.benchmark), lambda: Estimates.of(market, order))
        stocks = Stocks.of(
            market,
            today,
            account,
            order,
            self._estimates,
            params.benchmark,
            opinion.buyable,
            np.isneginf(opinion.scores),
        )
        forecast = self._forecast(opinion, stocks, today, account.age, memory)
        budget = schedule.turnover_budget(params.max_turnover, days_a_year, account, memory)
        limits = Limits.of(params, stocks, forecast, features.smallest, bars_a_day(today), budget)
        plan = plan_trades(stocks, forecast, limits, params)

        requests = _requests(plan, stocks)
        symbols = {n: market.symbols[stocks.columns.item(n)] for n in requests}
        unmet = unmet_limits(plan, stocks, forecast, limits, params, features.industry_names)
        record_rebalance(state, unmet=unmet)

        def explain() -> Reasons:
            with _one_blas_thread():
                summary = describe_portfolio(plan, stocks, forecast, limits, days_a_year * bars_a_day(today))
            summary |= {"benchmark": params.benchmark, "unmet": unmet}
            trades = describe_trades(plan, stocks, forecast, limits, symbols)
            return {"score": opinion.scores, **because, "portfolio": summary, "trades": trades}

        note = ". ".join(filter(None, [describe_orders(plan, stocks, unmet), features.caveat]))
        by_symbol = dict(zip(symbols.values(), requests.values(), strict=True))
        return Decision(by_symbol, note, LazyReasons(explain), unlevered=True)

    def _forecast(self, opinion: _Opinion, stocks: Stocks, today: Panel, age: int, memory: State) -> Forecast:
        params, bars = self.params, bars_a_day(today)
        values = opinion.scores[stocks.columns].astype(float)
        values[stocks.is_leaving | np.isinf(values)] = np.nan
        if params.half_life:
            symbols = [today.symbols[column] for column in stocks.columns.tolist()]
            values = values if opinion.bars else normal_scores(values)
            values = smoothed(values, symbols, age / bars, params.half_life, memory)
        if opinion.bars:
            return Forecast(values, opinion.bars, opinion.allow_cash)
        bars *= max(schedule.days_between(params.rebalance, bars), FORECAST_DAYS)
        return Forecast(expected_returns(normal_scores(values), bars * stocks.risk.specific, params.ic), bars)


def _requests(plan: Plan, stocks: Stocks) -> dict[int, Request]:
    """Return the requests by the stocks' places in their table, from the largest purchase to the largest sale."""
    # Orders lapse at the next open. Only the sale of a stock that must go waits until it can fill.
    waits = stocks.is_leaving & (stocks.quantities != 0) & (~stocks.is_trading | (plan.orders == -stocks.quantities))
    named = np.flatnonzero((plan.orders != 0) | waits)
    named = named[np.argsort(-plan.trades[named], kind="stable")]
    return {
        n: _CLOSE if is_waiting else Request(RequestKind.ORDER, quantity)
        for n, is_waiting, quantity in zip(
            named.tolist(), waits[named].tolist(), plan.orders[named].tolist(), strict=True
        )
    }


def _one_blas_thread() -> AbstractContextManager[Any]:
    """Return a context in which BLAS has one thread, since the last digits of a product depend on their number."""
    return _blas_pools().limit(limits=1)


@cache
def _blas_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # the compiled solver calls this library's BLAS, which must be loaded to be found

    return ThreadpoolController().select(user_api="blas")
