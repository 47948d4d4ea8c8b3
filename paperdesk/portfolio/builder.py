"""The PortfolioBuilder, which an agent calls to turn its scores into a decision."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from ..agent import Finding
from ..broker.enums import Request, RequestKind
from ..decisions import Decision, Reasons, Wait
from ..market.panel import Panel
from ..market.sizes import SIZE_FIELDS
from ..market.tradability import YEAR_OF_BARS
from ..market.venues import VENUES
from ..market.view import MarketView
from ..step import AccountView
from . import schedule
from .equal import decide_equal
from .estimates import Estimates
from .explanation import describe_portfolio, describe_trades
from .features import RENEWAL_BARS, TRADABLE, MarketFeatures, bars_a_day, check_data
from .forecasts import FORECAST_DAYS, Forecast, expected_returns, normal_scores, smoothed
from .limits import Limits, require_room
from .optimized import ConflictError, plan_trades
from .params import WEIGHTINGS, PortfolioParams
from .risk import RISK_BARS
from .solver import SolveError
from .stocks import Stocks

State = dict[str, Any]


class PortfolioBuilder:
    """Builds a long-only portfolio from an agent's scores.

    The agent declares the builder's `history`, `series` and `optional_fields` among its own, calls `prepare`, and
    merges `features` into its own. On each bar it asks `is_due`, and then calls `decide` or returns `wait`.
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
    def series(self) -> tuple[str, ...]:
        return ()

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
        return self._features.arrays(panel)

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

        A holding with a score of minus infinity is sold.
        The mask `buyable` replaces the rule that buys no ST stock, new listing or stock that is locked at a limit.
        """

        def forecast(stocks: Stocks, today: Panel) -> Forecast:
            days = max(schedule.days_between(self.params.rebalance, bars_a_day(today)), FORECAST_DAYS)
            bars = days * bars_a_day(today)
            z_scores = normal_scores(np.where(stocks.is_leaving, np.nan, scores[stocks.columns]))
            if self.params.half_life:
                z_scores = normal_scores(
                    self._smoothed(z_scores, stocks, market, account.age / bars_a_day(today), state)
                )
            return Forecast(expected_returns(z_scores, bars * stocks.risk.specific, self.params.ic), bars)

        return self._decide(market, account, state, scores, because or {}, buyable, forecast)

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

        def forecast(stocks: Stocks, today: Panel) -> Forecast:
            known = np.where(np.isfinite(returns), returns, np.nan)[stocks.columns]
            if self.params.half_life:
                known = self._smoothed(known, stocks, market, account.age / bars_a_day(today), state)
            return Forecast(known, bars, allow_cash)

        return self._decide(market, account, state, returns, because or {}, buyable, forecast)

    def findings(self, state: State) -> Sequence[Finding]:
        """Return a remark for the report on a replay, if some rebalances failed or did not meet the limits."""
        memory = state.get("portfolio", {})
        counts = {name: memory.get(name, 0) for name in ("rebalances", "failed", "unmet")}
        sentences = {"failed": "traded nothing", "unmet": "did not meet every limit"}
        text = " ".join(
            f"{counts[name]:,} of {counts['rebalances']:,} rebalances {outcome}. The last: {memory[f'last_{name}']}"
            for name, outcome in sentences.items()
            if counts[name]
        )
        text = f"{self._features.caveat} {text}".strip()
        return [Finding("Portfolio limits", text, counts)] if text else []

    def _decide(
        self,
        market: MarketView,
        account: AccountView,
        state: State,
        scores: np.ndarray,
        because: Reasons,
        buyable: np.ndarray | None,
        forecast_of: Callable[[Stocks, Panel], Forecast],
    ) -> Decision:
        memory, today = state.setdefault("portfolio", {}), market.latest()
        if account.equity <= 0:
            return Wait("the account has nothing left")
        is_scored = np.isfinite(scores) & today.bars["member"][0]
        may_buy = market.feature(TRADABLE) if buyable is None else buyable
        if not (is_scored & may_buy).any() and not account.quantities.any():
            return Wait(_NONE_TO_BUY if is_scored.any() else "no symbol of the universe has a score")
        if is_scored.any():
            schedule.record_rebalance(self.params.rebalance, market, memory)
        dropped = np.isneginf(scores)
        if not self._is_optimized:
            return decide_equal(today, account, scores, may_buy & ~dropped, self.params, because)

        memory["rebalances"] = memory.get("rebalances", 0) + 1
        try:
            # The last digits of a matrix product depend on the number of threads.
            with _thread_pools().limit(limits=1, user_api="blas"):
                decision = self._optimize(market, today, account, memory, buyable, dropped, forecast_of)
        except (ConflictError, SolveError) as error:
            _record_trouble(state, "failed", str(error))
            return Wait(f"nothing is traded: {error}")
        unmet = decision.because["portfolio"]["unmet"]
        _record_trouble(state, "unmet", _UNMET.format("; ".join(unmet)) if unmet else "")
        decision.because = {"score": scores, **because, **decision.because}
        return decision

    def _smoothed(self, values: np.ndarray, stocks: Stocks, market: MarketView, day: float, state: State) -> np.ndarray:
        symbols = [market.symbols[column] for column in stocks.columns.tolist()]
        return smoothed(values, symbols, day, self.params.half_life, state["portfolio"])

    def _optimize(
        self,
        market: MarketView,
        today: Panel,
        account: AccountView,
        memory: State,
        buyable: np.ndarray | None,
        dropped: np.ndarray,
        forecast_of: Callable[[Stocks, Panel], Forecast],
    ) -> Decision:
        params, order, days_a_year = self.params, self._features.alphabetical, VENUES[today.market].days_a_year
        if self._estimates is None or not self._estimates.is_current(market):
            self._estimates = Estimates.of(market, order)
        stocks = Stocks.of(market, today, account, order, self._estimates, params.benchmark, buyable)
        stocks = replace(stocks, is_leaving=stocks.is_leaving | dropped[stocks.columns])
        budget = schedule.turnover_budget(params.max_turnover, days_a_year, account, memory)
        limits = Limits.of(params, stocks, self._features.smallest, bars_a_day(today), budget)
        forecast = forecast_of(stocks, today)
        plan = plan_trades(stocks, forecast, limits, params)

        # Orders lapse at the next open. Only the sale of a stock that must go waits until it can fill.
        must_wait = stocks.is_leaving & (stocks.quantities != 0)
        must_wait &= ~stocks.is_trading | (plan.orders == -stocks.quantities)
        named = np.flatnonzero((plan.orders != 0) | must_wait)
        named = named[np.argsort(-plan.trades[named], kind="stable")]
        requests = {
            market.symbols[stocks.columns[n]]: (
                Request(RequestKind.POSITION, 0.0) if must_wait[n] else Request(RequestKind.ORDER, plan.orders.item(n))
            )
            for n in named.tolist()
        }
        bars_a_year = days_a_year * bars_a_day(today)
        summary = describe_portfolio(plan, stocks, forecast, limits, bars_a_year, self._features.industry_names)
        note = f"buy {np.sum(plan.orders > 0):,} and sell {np.sum(plan.orders < 0):,}, to hold {summary['holdings']:,}"
        if not plan.orders.any():
            is_used_up = "max_turnover" in summary["binding"]
            note = "the turnover budget allows no trade yet" if is_used_up else "no trade is worth its cost"
        if summary["unmet"]:
            note += f". Not met: {'; '.join(summary['unmet'])}"
        if self._features.caveat:
            note += f". {self._features.caveat}"
        trades = describe_trades(plan, stocks, forecast, limits, market.symbols, named)
        return Decision(requests, note, {"portfolio": summary, "trades": trades}, unlevered=True)


_NONE_TO_BUY = "no scored symbol may be bought: each is suspended, ST, locked at a price limit or under a year old"
_UNMET = "It does not meet {}, because of whole lots, suspensions or the limits on trading."


def _record_trouble(state: State, kind: str, text: str) -> None:
    """Count a rebalance that failed or left limits unmet, and show it in `status`. An empty text clears that."""
    memory, status = state["portfolio"], dict(state.get("status", {}))
    if text:
        memory[kind], memory[f"last_{kind}"] = memory.get(kind, 0) + 1, text
    earlier = status.pop("portfolio", "")
    if text or earlier:
        shown = f"Nothing is traded: {text}" if kind == "failed" else text
        status["text"] = f"{status.get('text', '').removesuffix(earlier).strip()} {shown}".strip()
        state["status"] = status | ({"portfolio": shown} if shown else {})


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
