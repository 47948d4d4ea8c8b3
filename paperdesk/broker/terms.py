"""The terms on which an account trades."""

import math
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat

from ..errors import InputError, suggest
from ..market.venues import Currency, Market
from ..strict import Strict
from .rates import ALWAYS, COSTS, LIMITS, SLIPPAGE_BPS, Dated

BENCHMARK_CASH = 1e11

Fraction = Annotated[float, Field(gt=0, lt=1)]
_Table = Annotated[
    dict[date, NonNegativeFloat],
    BeforeValidator(lambda rate: rate if isinstance(rate, dict) else {ALWAYS: rate}),
]


class Risk(Strict):
    """Limits that the broker enforces, as fractions. Each is off unless it is set."""

    stop_loss: Fraction | None = None
    take_profit: PositiveFloat | None = None
    position_cap: PositiveFloat | None = None
    gross_exposure: PositiveFloat | None = None
    drawdown_halt: Fraction | None = None

    def __and__(self, other: "Risk") -> "Risk":
        """The tighter of each limit."""
        tighter: dict[str, Any] = {
            name: min(filter(None, (limit, getattr(other, name))), default=None) for name, limit in self
        }
        return Risk(**tighter)


class Terms(Strict):
    cash: Annotated[float, Field(gt=0, le=1e12)] | None = None
    costs: Literal["market", "none"] = "market"
    slippage: Annotated[float, Field(ge=0, le=1_000)] | None = None  # basis points
    volume_cap: Annotated[float, Field(gt=0, le=1)] = 0.25
    delisting_haircut: Annotated[float, Field(ge=0, le=1)] = 0.0
    rates: dict[str, _Table] = Field(default_factory=dict)
    risk: Risk = Field(default_factory=Risk)

    def opening_cash(self, currency: Currency) -> float:
        if not (cash := round(self.cash or currency.default_cash, currency.decimals)):
            raise InputError(f"cash = {self.cash} is less than the smallest unit of {currency.name}. Give more.")
        return cash

    def for_benchmark(self) -> "Terms":
        """The same costs, for a fund so large that whole lots do not matter, and that is scaled down afterwards.

        At the account's own size, equal parts of many stocks would be less than a lot each, and stay in cash.
        """
        return self.model_copy(update={"cash": BENCHMARK_CASH, "volume_cap": math.inf, "risk": Risk()})

    def without_costs(self) -> "Terms":
        limits = {name: table for name, table in self.rates.items() if any(name in own for own in LIMITS.values())}
        return self.model_copy(update={"costs": "none", "slippage": None, "rates": limits})

    def with_double_costs(self, market: Market) -> "Terms":
        """Fees, trading taxes, borrow and slippage."""
        rates = dict(self.rates)
        for name, table in self.dated_rates(market).items():
            if name in COSTS[market] and not name.startswith("dividend_tax"):
                rates[name] = {date.fromisoformat(day): 2 * rate for day, rate in table.items()}
        return self.model_copy(update={"rates": rates, "slippage": 2 * self.slippage_bps(market)})

    def slippage_bps(self, market: Market) -> float:
        return SLIPPAGE_BPS[market] * (self.costs == "market") if self.slippage is None else self.slippage

    def with_risk(self, risk: Risk) -> "Terms":
        return self.model_copy(update={"risk": self.risk & risk})

    def dated_rates(self, market: Market) -> dict[str, Dated]:
        """The market's tables, with the user's own taking over from their first date."""
        tables = {name: table if self.costs == "market" else {} for name, table in COSTS[market].items()}
        tables |= LIMITS[market]
        for name, given in self.rates.items():
            if name not in tables:
                raise InputError(f"The {market} market has no rate {name!r}. {suggest(name, tables)}")
            own = {day.isoformat(): rate for day, rate in given.items()}
            tables[name] = {day: rate for day, rate in tables[name].items() if day < min(own, default="9")} | own
        return tables
