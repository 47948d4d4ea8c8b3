"""An account's summary metrics, from the broker's running totals, and the label and format of each metric."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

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
    sharpe: float  # of daily returns, net of the short rate on the capital invested; zero if they do not vary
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
        excess = mean - account["short_rate_drag"] / days
        growth = equity / initial_cash
        amounts = {name: float(account[name]) for name in _AMOUNTS}
        amounts["borrow"] += float(account["accrued_borrow"])
        amounts["interest"] += float(account["accrued_interest"])
        return cls(
            total_return=growth - 1,
            annual_return=math.expm1(min(math.log(growth) * days_a_year / days, 700)) if growth > 0 else -1.0,
            sharpe=float(excess / math.sqrt(variance / days_a_year)) if variance > 1e-24 else 0.0,
            drawdown=float(1 - equity / account["peak"]),
            turnover=float(account["turnover"]) * days_a_year / days,
            fills=int(account["fills"]),
            max_drawdown=float(account["max_drawdown"]),
            **amounts,
        )

    def scaled(self, factor: float) -> Self:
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


class Metric(NamedTuple):
    """How a metric appears in a table: its label, and a `str.format` pattern for its value."""

    label: str
    pattern: str

    def format(self, value: float) -> str:
        """Return the value as text. Huge values, such as a few good days annualised, are shortened to fit a column."""
        if "%" in self.pattern and value >= 1_000:
            return f"×{value + 1:.3g}"
        return self.pattern.format(value) if abs(value) < 1e15 else f"{value:.1e}"

    def format_spread(self, mean: float, deviation: float) -> str:
        return f"{self.format(mean)} ± {self.format(deviation).removeprefix('+')}"


METRICS = {
    "total_return": Metric("Return", "{:+,.2%}"),
    "annual_return": Metric("Annual return", "{:+,.2%}"),
    "sharpe": Metric("Sharpe", "{:.2f}"),
    "max_drawdown": Metric("Max drawdown", "{:.2%}"),
    "turnover": Metric("Turnover a year", "{:,.1f}×"),
    "fills": Metric("Fills", "{:,.0f}"),
    "excess_return": Metric("Excess a year", "{:+,.2%}"),
    "tracking_error": Metric("Tracking error", "{:,.2%}"),
    "information_ratio": Metric("Information ratio", "{:.2f}"),
    "edge": Metric("Edge a year", "{:+,.2%}"),
    "ic": Metric("IC", "{:.2%}"),
    "rank_ic": Metric("Rank IC", "{:.2%}"),
    "icir": Metric("ICIR", "{:.2f}"),
    "coverage": Metric("Scored", "{:.1%}"),
}
_SHORT_LABELS = {"annual_return": "A year", "max_drawdown": "Drawdown"}
# The same metrics for tables with many columns.
COMPACT_METRICS = {
    key: Metric(_SHORT_LABELS.get(key, label), pattern.replace(".2%", ".1%"))
    for key, (label, pattern) in METRICS.items()
}
