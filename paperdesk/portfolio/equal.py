"""The `equal` portfolio: equal values of the best-scored stocks, whatever it costs to trade into them."""

import numpy as np

from ..broker.broker import TradingTerms
from ..broker.enums import Request, RequestKind
from ..decisions import Decision, Reasons
from ..market.panel import Panel
from ..market.venues import VENUES, currency_of
from ..step import AccountView
from .params import PortfolioParams

CASH_RESERVE = 0.005  # of equity, for costs and a higher open
_NO_TRADE_BAND = 0.25  # a holding within this share of its target value is not worth a trade
_MAX_COMMISSION = 0.001  # the most of a holding that a minimum commission may take, which makes it 5,000 yuan
_MAX_HOLDINGS = 500  # where there is no minimum, with the currency's default cash: 200 dollars each, or 0.02 BTC


def decide_equal(
    today: Panel,
    account: AccountView,
    scores: np.ndarray,
    tradable: np.ndarray,
    params: PortfolioParams,
    because: Reasons,
) -> Decision:
    """Return the decision to hold equal values of the best-scored among the `tradable` stocks."""
    held, bars = account.quantities, today.bars[-1]
    scores = np.where(tradable, scores, np.nan)
    scored = np.isfinite(scores)
    # Missing data is no reason to sell.
    kept = (held != 0) & bars["member"] & (np.isnan(bars["close"]) | (tradable & ~scored))
    quantities = target_quantities(today, account.trading_terms, scores, held, kept, account.equity, params)
    named = np.flatnonzero((quantities != 0) | (held != 0))
    named = named[np.argsort(-scores[named], kind="stable")].tolist()
    requests = {today.symbols[n]: Request(RequestKind.POSITION, quantities.item(n)) for n in named}
    note = f"hold {np.count_nonzero(quantities[~kept])} of the best among {scored.sum():,} ranked stocks"
    if kept.any():
        note += f", and keep {kept.sum()} that cannot be ranked"
    # Every holding is named, so closing the others only withdraws earlier purchases that never filled.
    return Decision(requests, note, {"score": scores, **because}, closes_others=True, unlevered=True)


def default_smallest(panel: Panel) -> float:
    """Return the least value of a holding in this market, where the user has set none."""
    min_commission = max(VENUES[panel.market].costs.get("min_commission", {}).values(), default=0)
    return min_commission / _MAX_COMMISSION or currency_of(panel.market, panel.symbols).default_cash / _MAX_HOLDINGS


def target_quantities(
    today: Panel,
    terms: TradingTerms,
    scores: np.ndarray,
    held: np.ndarray,
    kept: np.ndarray,
    equity: float,
    params: PortfolioParams,
) -> np.ndarray:
    """Return the shares to hold of each stock: equal values of the best-scored, and as `held` where `kept` is true.

    A small account holds fewer stocks, and skips those of which one lot costs more than an equal share.
    """
    prices = np.nan_to_num(today.bars["mark"][-1])
    min_buy, step = terms.min_buy, terms.step
    budget = equity * (1 - CASH_RESERVE) - (held * prices)[kept].sum()
    ranking = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
    smallest = params.smallest or default_smallest(today)
    count = max(min(params.top or round(len(ranking) / 10), len(ranking), int(budget // smallest)), 1)
    ranking = ranking[(min_buy * prices)[ranking] <= budget / count]
    buffered = ranking[: int(count * (1 + params.buffer))]
    chosen = buffered[np.argsort(held[buffered] <= 0, kind="stable")][:count]

    quantities = np.where(kept, held, 0.0)
    share = budget / max(len(chosen), 1)
    in_band = abs(held[chosen] * prices[chosen] - share) <= _NO_TRADE_BAND * share
    unchanged, traded = chosen[in_band], chosen[~in_band]
    quantities[unchanged] = held[unchanged]
    cash = max(budget - held[unchanged] @ prices[unchanged], 0)
    share = min(cash / max(len(traded), 1), (1 + _NO_TRADE_BAND) * share)
    rounded = share / prices[traded] // step[traded] * step[traded]
    quantities[traded] = np.where(rounded >= min_buy[traded], rounded, 0)
    cash -= quantities[traded] @ prices[traded]
    # What rounding left over buys one more lot of the smallest holdings.
    for column in sorted(traded, key=lambda column: quantities[column] * prices[column]):
        more = step[column] if quantities[column] else min_buy[column]
        if more * prices[column] <= cash:
            quantities[column] += more
            cash -= more * prices[column]
    return quantities
