"""Turns ISTG's scores into the orders of one account, through the portfolio builder or the `equal` rule."""

from typing import Any, NamedTuple

import numpy as np

from paperdesk import AccountView, Decision, MarketView, Wait
from paperdesk.broker.enums import Request, RequestKind
from paperdesk.portfolio import PortfolioBuilder, schedule

from .equal import DEFAULT_TOP, most_holdings, rebalance
from .params import IstgParams
from .states import AccountArrays
from .tradability import Tradability

State = dict[str, Any]


class Scores(NamedTuple):
    """The gain from buying each stock, as a return, or NaN where it is unknown."""

    gains: np.ndarray
    cost: float  # of a purchase, which the gains are net of
    allows_cash: bool  # their sign has meaning, so cash is kept rather than a stock without a gain


class Portfolio:
    """Decides one account's trades from the day's scores, and keeps a stock out after a stop-loss or take-profit."""

    def __init__(self, params: IstgParams) -> None:
        self._params = params
        self.builder = PortfolioBuilder(params)
        # A daily `equal` portfolio needs nothing of the builder, not even its record of the last rebalance.
        self._has_schedule = params.is_optimized or params.rebalance != "daily"

    def is_due(self, market: MarketView, state: State) -> bool:
        return not self._has_schedule or self.builder.is_due(market, state)

    def wait(self, market: MarketView, account: AccountView, state: State) -> Decision:
        """Return the decision for a bar between two rebalances, and count it toward each cool-off."""
        held = _held(market, account)
        self._cooling(held, state)
        state["kept"] = sorted(held)
        withdrawals = _weight_requests(_with_withdrawals({}, held, market, state))
        return Decision(withdrawals, "withdraw the purchases that did not fill") if withdrawals else self.builder.wait

    def decide(
        self, market: MarketView, account: AccountView, state: State, scores: Scores, stocks: Tradability
    ) -> Decision:
        """Return the decision for a bar on which a rebalance is due."""
        held = _held(market, account)
        if cooling := self._cooling(held, state):
            stocks.buyable[[market.column(symbol) for symbol in cooling.keys() & market.symbols]] = False
        if not self._params.is_optimized:
            decision = self._hold_best(market, account, state, scores, stocks)
        else:
            decision = self._optimize(market, account, state, scores, stocks)
            if withdrawals := _with_withdrawals({}, held, market, state):  # the account followed `equal` until now
                requests = {**_weight_requests(withdrawals), **decision.requests}
                decision = Decision(requests, decision.note, decision.because, unlevered=True)
        state["kept"] = sorted(held - _closed_by(decision, market, account))
        return decision

    def _optimize(
        self, market: MarketView, account: AccountView, state: State, scores: Scores, stocks: Tradability
    ) -> Decision:
        params, builder = self._params, self.builder
        if params.breadth:
            top = most_holdings(params.top or len(market.symbols), params.breadth, stocks)
            builder.params = params.model_copy(update={"top": top})
        gains = scores.gains + (params.buffer or 0.0) * (account.quantities > 0)
        if params.sizing == "lots":  # the gain from a few lots is no return on a position, so only its rank counts
            buyable = stocks.buyable & (gains > 0) if scores.allows_cash else stocks.buyable
            return builder.decide(market, account, state, gains, buyable=buyable)
        returns = gains + scores.cost  # the builder deducts each stock's own cost
        return builder.decide_on_returns(
            market, account, state, returns, bars=params.horizon, buyable=stocks.buyable, allow_cash=scores.allows_cash
        )

    def _hold_best(
        self, market: MarketView, account: AccountView, state: State, scores: Scores, stocks: Tradability
    ) -> Decision:
        params, gains, held = self._params, scores.gains, _held(market, account)
        if self._has_schedule and np.isfinite(gains).any():
            schedule.begin_period(params.rebalance, market, state["portfolio"])
        floor = 0.0 if scores.allows_cash else -np.inf
        changes = rebalance(params, gains, AccountArrays.of(account), stocks, scores.cost, floor)
        weights = {market.symbols[column]: weight for column, weight in changes.items()}
        weights = _with_withdrawals(weights, held, market, state)
        best = market.largest(gains, params.top or DEFAULT_TOP)
        because = {
            "best scores": {symbol: gains[market.column(symbol)] for symbol in best},
            "others held": {symbol: gains[market.column(symbol)] for symbol in sorted(held.difference(best))},
        }
        if not weights:
            return Wait("nothing is worth a trade", because)
        return Decision(_weight_requests(weights), "hold the stocks with the best scores", because, unlevered=True)

    def _cooling(self, held: set[str], state: State) -> dict[str, int]:
        """Count down and return, by symbol, the days for which a stock that a risk limit sold may not be bought."""
        # Buying such a stock back at once would undo the limit.
        closed = {symbol: self._params.cool_off + 1 for symbol in state.get("kept", ()) if symbol not in held}
        left = state.get("cooling", {}) | closed
        state["cooling"] = {symbol: days - 1 for symbol, days in left.items() if days > 1}
        return state["cooling"]


def _held(market: MarketView, account: AccountView) -> set[str]:
    return {market.symbols[column] for column in np.flatnonzero(account.quantities != 0).tolist()}


def _closed_by(decision: Decision, market: MarketView, account: AccountView) -> set[str]:
    """Return the symbols of which a decision asks to hold nothing."""
    quantities = account.quantities
    return {
        symbol
        for symbol, request in decision.requests.items()
        if request.amount == (-quantities[market.column(symbol)] if request.kind == RequestKind.ORDER else 0)
    }


def _with_withdrawals(weights: dict[str, float], held: set[str], market: MarketView, state: State) -> dict[str, float]:
    """Return the weights with a zero for each earlier purchase that did not fill, and remember the new purchases."""
    # Such a purchase would stand, and fill on some later day.
    withdrawn = [symbol for symbol in state.get("asked", ()) if symbol in market.symbols and symbol not in held]
    state["asked"] = [symbol for symbol, weight in weights.items() if weight]
    return dict.fromkeys(withdrawn, 0.0) | weights


def _weight_requests(weights: dict[str, float]) -> dict[str, Request]:
    return {symbol: Request(RequestKind.WEIGHT, weight) for symbol, weight in weights.items()}
