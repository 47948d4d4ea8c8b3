"""The summary metrics of an account, computed from the broker's running totals for both replays and `status`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from ..errors import join_names
from ..market.venues import VENUES, Market

COSTS = ("fees", "slippage", "borrow", "interest", "taxes")
_AMOUNTS = ("equity", "cash", *COSTS, "spread", "impact", "dividends")


@dataclass(frozen=True)
class Performance:
    """An account's balances, returns, risk and costs since it was opened."""

    equity: float
    cash: float
    total_return: float
    annual_return: float  # compounded over trading days
    sharpe: float  # of daily returns, with no risk-free rate; zero if they do not vary
    drawdown: float
    max_drawdown: float
    turnover: float  # value traded a year, as a multiple of equity
    fills: int
    fees: float
    slippage: float  # the fixed cost, or else spread plus impact
    spread: float
    impact: float
    borrow: float  # this and interest include what has accrued but is not yet posted
    interest: float
    taxes: float
    dividends: float

    @classmethod
    def of(cls, account: Mapping[str, Any] | Any, initial_cash: float, market: Market) -> Self:
        """Compute the metrics from the broker's record of an account, or from a mapping with the same fields."""
        equity = float(account["equity"])
        days_a_year = VENUES[market].days_a_year
        today = equity / account["day_start_equity"] - 1 if account["day_start_equity"] > 0 else 0.0
        days = int(account["days"]) + 1
        mean = (account["return_sum"] + today) / days
        variance = (account["return_squares"] + today**2 - days * mean**2) / max(days - 1, 1)
        growth = equity / initial_cash
        amounts = {name: float(account[name]) for name in _AMOUNTS}
        amounts["borrow"] += float(account["accrued_borrow"])
        amounts["interest"] += float(account["accrued_interest"])
        return cls(
            total_return=growth - 1,
            annual_return=math.expm1(min(math.log(growth) * days_a_year / days, 700)) if growth > 0 else -1.0,
            sharpe=float(mean / math.sqrt(variance / days_a_year)) if variance > 1e-24 else 0.0,
            drawdown=float(1 - equity / account["peak"]),
            turnover=float(account["turnover"]) * days_a_year / days,
            fills=int(account["fills"]),
            max_drawdown=float(account["max_drawdown"]),
            **amounts,
        )

    def scaled(self, factor: float) -> Self:
        """Return a copy with every amount of money multiplied by `factor`."""
        return replace(self, **{name: getattr(self, name) * factor for name in _AMOUNTS})


NOTABLE_IDLE_DAYS = 7


def describe_idle(idle_days: float, written_down: float) -> str:
    loss = f", written down by {written_down:.0%}" if written_down else ""
    return f"no trade for {idle_days:,} days{loss}"


def describe_idle_holdings(holdings: Mapping[str, Mapping[str, float]]) -> list[str]:
    """Return one sentence that names the holdings that have stopped trading, longest idle first, or an empty list."""
    symbols = sorted(holdings, key=lambda symbol: -holdings[symbol]["idle_days"])
    named = join_names((f"{symbol} ({describe_idle(**holdings[symbol])})" for symbol in symbols), 3)
    return [f"Holdings that have stopped trading: {named}."] if holdings else []
