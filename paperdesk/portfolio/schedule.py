"""When a portfolio is rebalanced, and how much of the year's turnover it may use each time."""

from typing import Any

from ..market.times import day_date
from ..market.view import MarketView
from ..step import AccountView

_DAYS_IN = {"daily": 1, "weekly": 5, "monthly": 21}
_PLANNED_SHARE = 0.98  # of the limit; the rest is for higher opens, whole lots and sales that cannot wait
_SAVED_DAYS = 21  # unused turnover is saved for about a month


def is_due(rebalance: str | int, market: MarketView, memory: dict[str, Any]) -> bool:
    """Return whether this bar begins a new period. Bars are counted here, so this must be called on each of them."""
    if isinstance(rebalance, str):
        return memory.get("period") != _period(rebalance, market)
    if "bars" in memory and memory["counted"] != market.label:
        memory.update(bars=memory["bars"] + 1, counted=market.label)
    return memory.get("bars", rebalance) >= rebalance


def begin_period(rebalance: str | int, market: MarketView, memory: dict[str, Any]) -> None:
    if isinstance(rebalance, str):
        memory["period"] = _period(rebalance, market)
    else:
        memory.update(bars=0, counted=market.label)


def _period(rebalance: str, market: MarketView) -> str:
    return day_date(market.day).strftime({"daily": "%Y-%m-%d", "weekly": "%G-W%V", "monthly": "%Y-%m"}[rebalance])


def days_between(rebalance: str | int, bars_a_day: float) -> float:
    """Return the usual number of trading days from one rebalance to the next."""
    return _DAYS_IN[rebalance] if isinstance(rebalance, str) else rebalance / bars_a_day


def describe_schedule(rebalance: str | int) -> str:
    if isinstance(rebalance, int):
        return f"it rebalances every {rebalance:,} bars"
    first = {"daily": "day's first bar", "weekly": "week's first session", "monthly": "month's first session"}
    return f"it rebalances at the close of each {first[rebalance]}"


def turnover_budget(limit: float, days_a_year: float, account: AccountView, memory: dict[str, Any]) -> float:
    """Bring the turnover budget up to date, and return how much may be traded now, as a share of equity.

    The budget grows with each trading day and falls with each fill. The first purchase is advanced in full, and half
    of each day's growth repays it.
    """
    if "turnover" not in memory:
        advance = min(max(account.cash / account.equity, 0.0), 1.0)
        memory["turnover"] = {"budget": advance, "advance": advance, "days": account.days, "used": account.turnover}
    before = memory["turnover"]
    a_day = _PLANNED_SHARE * limit / days_a_year
    growth = a_day * (account.days - before["days"])
    repaid = min(before["advance"], growth / 2)
    left = before["budget"] - (account.turnover - before["used"])
    # Even under a low limit, enough may be saved to replace one of a few large holdings.
    most_saved = max(a_day * _SAVED_DAYS, min(limit, 2.0), growth, left)
    budget = min(left + growth - repaid, most_saved)
    advance = before["advance"] - repaid
    memory["turnover"] = {"budget": budget, "advance": advance, "days": account.days, "used": account.turnover}
    return max(budget, 0.0)
